from nputwin.cli.app import main

main()
