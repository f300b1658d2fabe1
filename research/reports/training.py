def write_report(folder, result):
    pass


def summary(folder):
    r = folder.read_result()
    return str(
        (
            r["chosen"],
            {s: (r[s].get("accuracy"), r[s]["loss"]) for s in ("train", "validation")},
            folder.read_cost(),
        )
    )
