"""Each synthesizer, on families of neighbouring tables that get the same noisy answers."""

import functools

import pytest

from tests.guarantee import checks, tables
from tests.guarantee.replay import pairs, replay
from tests.guarantee.tables import AREAS, MAX_ROWS, MAX_WEIGHT, TINY

# At this budget, selections are far from certain, so that their law can be tested.
EVERY_ROW = {"schema": TINY, "epsilon": 1}
FILES = {"neighbours": "add_remove", "chunk_rows": 512, "epsilon": 8}
ROLES = {"person": "id", "max_rows": MAX_ROWS, "weights": "w", "max_weight": MAX_WEIGHT}
PEOPLE = ROLES | {"schema": TINY, "epsilon": 8}
BY_AREA = PEOPLE | {"schema": TINY | AREAS, "by": "area"}
people = functools.partial(tables.people, areas=False)
files_of_people = functools.partial(tables.files, people=True)

# A relation, a driver and a method's options each shape the program, so every case compiles once.
CASES = {
    "marginals, every row": (tables.every_tiny_row, EVERY_ROW),
    "marginals, objects": (tables.objects, {"epsilon": 8}),
    "marginals, typed": (tables.typed, {"epsilon": 30}),
    "marginals, files": (tables.files, FILES),
    "marginals, people by area": (tables.people, BY_AREA),
    "copula, every row": (tables.every_tiny_row, EVERY_ROW),
    "copula, files": (tables.files, FILES),
    "copula, people": (people, PEOPLE | {"neighbours": "add_remove"}),
    "gmm, every row": (tables.every_tiny_row, EVERY_ROW),
    "gmm, files of people": (
        functools.partial(files_of_people, numeric=True),
        FILES | ROLES | {"K": "auto", "covariance": "full"},
    ),
    "pate, every row": (tables.every_tiny_row, EVERY_ROW),
    "pate, files": (tables.files, FILES),
    "pate, people": (people, PEOPLE | {"mode": "per_record", "n_synth": 20}),
    "adaptive, every row": (tables.every_tiny_row, EVERY_ROW),
    "adaptive, files of people": (
        files_of_people,
        FILES | ROLES | {"target": "job", "workload": {("job", "town"): 3}},
    ),
}
# Of these, some pair of tables must use the whole sensitivity, or the replay would prove little.
TIGHT = "synth.columns.fit", "synth.adaptive.tables", "synth.pate.records"


def run(case, family):
    return replay(family, method=case.split(",")[0], **CASES[case][1])


@pytest.mark.parametrize("case", CASES)
def test_neighbours_differ_only_in_statistics_that_the_noise_covers(case):
    make_family, options = CASES[case]
    family = make_family()
    if "nobody" in family:  # The row count is private, so even a table of no rows must not show.
        usual = family["nobody"]
        family["no rows"] = usual[: usual.index("\n") if isinstance(usual, str) else 0]
    runs = run(case, family)
    assert runs[0].report, runs[0].shown["error"]
    checks.check_outputs(runs)
    checks.check_keys(runs)
    checks.check_accounts(runs[0], options["epsilon"])
    checks.check_laws(runs)
    runs = [each for each in runs if each.name != "no rows"]
    used = checks.check_sensitivities(pairs(runs, **options))
    assert all(used[site] == pytest.approx(1) for site in TIGHT if site in used)
    # A cell that was a constant of some program would need a new program, or move no statistic.
    assert not any(each.compiled for each in runs[1:])
    assert all(share > 0 for site, share in used.items() if site != "synth.pate.choice")


def test_the_padded_length_shows_in_no_bit():
    """Past 98,304 rows, the program has another shape and counts in another way."""
    usual = people()["nobody"]
    long = usual.sample(100_000, replace=True, random_state=0).assign(id=range(100_000))
    runs = run("copula, people", {"usual": usual, "long": long})
    assert runs[1].compiled
    checks.check_outputs(runs)
