from reelcache.cli.main import main

main()
