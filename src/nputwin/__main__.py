from nputwin.cli import main

main()
