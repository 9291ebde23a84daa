from nbtui.cli import main

main()
