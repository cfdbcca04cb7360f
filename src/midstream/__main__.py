from midstream.apps.cli import main

main()
