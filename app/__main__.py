from moetrace.cli import main

raise SystemExit(main())
