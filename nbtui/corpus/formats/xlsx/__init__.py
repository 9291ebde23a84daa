"""Read spreadsheet workbooks, and patch and write those in the xlsx format."""
