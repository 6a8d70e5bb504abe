from torch_ragged.cli import main

raise SystemExit(main())
