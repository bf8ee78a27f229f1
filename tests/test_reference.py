"""Gaussian fits against mmrm, lme4, OpenMx and sampleSelection."""

import numpy as np
import pytest

import selectlik as sl
from tests.cohorts import fit_with_problems
from tests.peers import assert_reproduces
from validation.pages import DOCS
from validation.reference.cases import CASES, PEERS, STRUCTURES, two_visits
from validation.reference.derived import least_squares_means
from validation.reference.terms import r_name


@pytest.mark.parametrize("name", STRUCTURES)
def test_mmrm(name):
    case = CASES[f"mmrm_btheb_{name}_ml"]
    fit = case.fit()
    assert_reproduces(fit, case)
    if case.model.outcome.group:
        for arm, matrix in case.peer["covariance"].items():
            np.testing.assert_allclose(fit.covariance[arm], matrix, rtol=1e-5)
    else:
        np.testing.assert_allclose(fit.covariance, case.peer["covariance"], rtol=1e-5)
    np.testing.assert_allclose(*least_squares_means(case, fit), rtol=1e-5)


@pytest.mark.parametrize("name", STRUCTURES)
def test_mmrm_by_reml(name):
    case = CASES[f"mmrm_btheb_{name}_reml"]
    fit = case.fit()
    assert_reproduces(fit, case)
    df, expected = fit.tidy().set_index("term")["df"].rename(r_name), case.peer["satterthwaite_df"]
    assert df[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(*least_squares_means(case, fit), rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["lmm_milk", pytest.param("lmm_milk_reml", marks=pytest.mark.long)]
)
def test_lme4_random_slopes(name):
    case = CASES[name]
    fit = case.fit()
    assert_reproduces(fit, case)
    estimates, _ = case.read(fit)
    for name in ("var_resid", "var_b0", "var_b1", "cov_b0_b1"):
        assert estimates[name] == pytest.approx(case.peer["estimates"][name], rel=1e-5)


def test_openmx_diggle_kenward():
    case = CASES["dk_probit_btheb"]
    assert_reproduces(case.fit(), case)
    for held in case.peer["fixed_slope"]:
        variant = CASES[f"dk_probit_btheb_{held['slope']}"]
        assert_reproduces(fit := variant.fit(), variant)
    held = sorted(case.peer["fixed_slope"], key=lambda each: each["slope"])
    grid = {"response:y": [each["slope"] for each in held]}
    table = sl.sensitivity(case.model, case.data(), grid, contrast="trt").table
    assert table["llf"].tolist() == pytest.approx([each["loglik"] for each in held], abs=1e-5)
    effects, (_, errors) = [each["estimates"]["trt_5"] for each in held], case.read(fit)
    assert table["estimate"].tolist() == pytest.approx(effects, abs=0.01 * errors["trt_5"])


def test_sampleselection_two_visits_has_two_maxima_and_a_higher_boundary():
    interior, lower = CASES["dk2_btheb"], CASES["dk2_btheb_lower"]
    assert_reproduces(interior.fit(fit_with_problems), interior)

    fit = fit_with_problems(interior.model, interior.data())
    steep = fit_with_problems(interior.model, interior.data(), fixed={"response:y": -5})
    assert fit.llf > steep.llf > interior.peer["loglik"] + 1
    assert list(fit.problems) == ["boundary", "multiple_maxima"]
    expected = [interior.peer["loglik"], lower.peer["loglik"]]
    assert [llf for llf, _ in fit.other_maxima] == pytest.approx(expected, abs=1e-5)

    fit = lower.fit(fit_with_problems)
    assert_reproduces(fit, lower)
    assert "NOT the highest" in fit.problems["multiple_maxima"]


def test_a_slope_that_runs_to_infinity_is_a_boundary():
    """sampleSelection ends at rho = 1 on these two visits."""
    model, data = two_visits("8m")
    fit = fit_with_problems(model, data())
    assert "censoring" in fit.problems["boundary"]
    assert fit.bse.filter(like="response").isna().all()
    assert np.isinf(fit.conf_int().loc["response:y"]).sum() == 1


def test_openmx_shared_random_effects():
    case = CASES["shared_probit_btheb"]
    assert_reproduces(case.fit(), case)


@pytest.mark.long
@pytest.mark.parametrize("name", ["shared_probit_btheb_mar", "isni_glm_sos", "isni_lm_btheb"])
def test_held_at_missing_at_random(name):
    assert_reproduces(CASES[name].fit(), CASES[name])


def test_every_peer_has_a_case_and_every_case_is_on_the_page():
    files = {path.stem for path in PEERS.glob("*.json")}
    assert files == {case.file for case in CASES.values()} | {"pool_rubin"}
    page = (DOCS / "validation.md").read_text(encoding="utf-8")
    assert [case.title for case in CASES.values() if f"| {case.title} |" not in page] == []
