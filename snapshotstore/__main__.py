from snapshotstore.cli import main

main()
