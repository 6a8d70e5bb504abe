from benchmarks.network import go_offline

go_offline()  # may restart the interpreter, so it comes before the slow imports

from benchmarks.cli import main  # noqa: E402

raise SystemExit(main())
