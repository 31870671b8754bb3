import argparse
import os

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.settings"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def main() -> None:
    django.setup()
    from . import faults, features, operations, peers, runners, scale

    tables = {
        "peers": peers.beside_peers,
        "faults": faults.faults,
        "runners": runners.runners,
        "failover": operations.failover,
        "operations": operations.operations,
        "features": features.features,
        "size": scale.size,
        "memory": scale.memory,
        "machines": scale.machines,
    }
    extra = {"alone": peers.without_peers}
    parser = argparse.ArgumentParser(
        prog="benchmarks", description="Prints Markdown tables. DATABASE_URL names the server."
    )
    parser.add_argument("--tables", nargs="+", choices=[*tables, *extra], default=list(tables))
    for name in parser.parse_args().tables:
        for number, row in enumerate((tables | extra)[name]()):
            print("|", " | ".join(map(_cell, row)), "|", flush=True)
            if number == 0:
                print("|" + "---|" * len(row))
        print()


if __name__ == "__main__":
    main()
