"""Every family on a GPU, under the GPU's block plan, streamed, and in float32."""

import contextlib
from dataclasses import replace

import jax
import jax.extend
import numpy as np
import pytest
from jax import export

import selectlik as sl
from benchmarks.catalogue import WORKLOADS
from selectlik.engine.machine import machine, using
from selectlik.engine.streaming import evaluate
from selectlik.marginalization.adaptive import log_integral
from selectlik.marginalization.smoothed_link import log_smoothed_link
from selectlik.model.binding import bind
from selectlik.model.totals import Totals
from selectlik.numerics.bivariate_normal import log_orthant
from selectlik.numerics.links import LINKS
from selectlik.numerics.quadrature import link_rule
from tests.cohorts import fit_with_problems, model, trial

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="There is no GPU.")
#: Their nodes are placed by a search for the integrand's mode, which runs until it is found.
ADAPTIVE = {"shared", "gaps", "mixed", "poisson", "negative_binomial"}
#: Their link's rule is data, so that a finer one needs no compilation.
SMOOTHED = {"dropout", "wide", "long_dropout", "student"}


def families(*quick):
    marks = {name: () if name in quick else pytest.mark.long for name in WORKLOADS}
    return pytest.mark.parametrize("name", [pytest.param(k, marks=v) for k, v in marks.items()])


def prepared(name, size=700, **settings):
    """A sum on that kind of machine, and a point away from any symmetry."""
    work = WORKLOADS[name]
    bound = bind(work.model, work.cohort(size))
    theta = bound.parameters.unconstrain(bound.starts[0])
    with using(replace(machine(), **settings)):
        totals = Totals.of(bound)
        total = totals.rough or totals.cohort
    return total, theta + 0.03 * np.random.default_rng(0).normal(size=len(theta))


def assert_agree(found, expected, tolerance):
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=tolerance * np.abs(other).max())


def on_cpu():
    return {"devices": tuple(jax.local_devices(backend="cpu")), "accelerator": False}


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_gpu_agrees_with_the_cpu(x64, name):
    total, theta = prepared(name)
    assert {each.platform for each in total.parts[0].blocks.weights.devices()} == {"gpu"}
    with jax.default_device(on_cpu()["devices"][0]):
        expected = evaluate(*prepared(name, **on_cpu()), 2)
    assert_agree(evaluate(total, theta, 2), expected, 1e-10)


@pytest.mark.gpu
@needs_gpu
def test_a_fit_on_the_gpu():
    fits = [sl.fit(model(), trial(50_000), device=each) for each in ("cpu", "gpu")]
    assert [each.hardware.device for each in fits] == ["cpu", "gpu"]
    assert ((fits[0].params - fits[1].params).abs() < 1e-4 * fits[0].bse).all()


def loops_of_unknown_length(jaxpr):
    nested = [own for each in jaxpr.eqns for own in jax.extend.core.jaxprs_in_params(each.params)]
    own = sum(each.primitive.name == "while" for each in jaxpr.eqns)
    return own + sum(map(loops_of_unknown_length, nested))


@families("dropout", "gaps", "student", "ordinal", "negative_binomial", "heckprobit", "heaped")
def test_kernels_lower_for_cuda_and_leave_the_host_out(x64, name):
    total, theta = prepared(name, accelerator=True)
    leaves, shape = jax.tree.flatten(total)

    @jax.jit
    def derivatives(leaves, theta):
        return jax.tree.unflatten(shape, leaves).derivatives(theta, 2)

    exported = export.export(derivatives, platforms=["cuda"])(leaves, theta)
    assert exported.platforms == ("cuda",)
    assert "custom_call" not in exported.mlir_module()
    loops = loops_of_unknown_length(derivatives.trace(leaves, theta).jaxpr.jaxpr)
    assert (loops > 0) == (name in ADAPTIVE | SMOOTHED)


@families("dropout", "tobit")
def test_the_gpu_plan_and_float32_on_the_cpu(x64, name):
    expected = evaluate(*prepared(name, **on_cpu()), 1)
    wide = on_cpu() | {"accelerator": True}
    assert_agree(evaluate(*prepared(name, **wide), 1), expected, 1e-10)
    if name == "custom":
        with pytest.raises(sl.SelectlikError, match="does not take custom"):
            prepared(name, precision="float32")
        return
    rough = evaluate(*prepared(name, precision="float32", **wide), 1)
    assert rough[0] != expected[0]
    assert_agree(rough, expected, 1e-4)


@pytest.mark.parametrize("memory", [pytest.param(1e9, marks=pytest.mark.slow), 2e6])
def test_the_gpu_plan_in_several_turns_and_slabs(x64, memory):
    total, theta = prepared("dropout", 40_000, **on_cpu() | {"accelerator": True, "memory": memory})
    assert all(each.blocks.capacity > each.blocks.at_once > 0 for each in total.parts)
    assert any(each.blocks.slab for each in total.parts) == (memory < 1e9)
    expected = evaluate(*prepared("dropout", 40_000, **on_cpu()), 2)
    assert_agree(evaluate(total, theta, 2), expected, 1e-10)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("refinement", [-3, 1])
def test_nodes_in_groups_give_the_same_integral(x64, link, refinement):
    def integral(grouped):
        rule = link_rule(LINKS[link], refinement, grouped)
        each = jax.value_and_grad(lambda *at: log_smoothed_link(LINKS[link], rule, *at), (0, 1))
        return jax.tree.leaves(jax.jit(jax.vmap(each))(np.array([-2.0, 1]), np.array([0.1, 9])))

    assert_agree(integral(True), integral(False), 1e-13)


def test_float32_leaves_no_rounded_constants_behind():
    def constants(float64):
        with jax.enable_x64(float64):
            own = jax.make_jaxpr(lambda x: log_integral(lambda u: -x * u[0] ** 2, 1, 0))(1.0)
            return own, jax.make_jaxpr(lambda x: log_orthant.fun(x, x, x / 2))(1.0)

    before, after = constants(False), constants(True)
    for traces, dtype in ((before, np.float32), (after, np.float64)):
        assert {each.dtype.type for own in traces for each in own.consts} <= {dtype}


def test_a_float32_fit_is_finished_in_float64():
    frame = trial(400)
    frame["y"] = 2000 + 300 * frame["y"]
    exact, rough = (sl.fit(model(), frame, precision=each) for each in ("float64", "float32"))
    assert ((rough.params - exact.params).abs() < 1e-4 * exact.bse).all()
    assert rough.llf == pytest.approx(exact.llf, abs=1e-8)
    assert exact.hardware.float32_error is None
    assert 0 < rough.hardware.float32_error < 0.01
    assert "finished in float64" in rough.summary()


def test_the_raw_likelihood_in_float32_needs_no_float64():
    work = WORKLOADS["tobit"]
    loglik = sl.log_likelihood(work.model, frame := work.cohort(300), precision="float32")
    found = jax.value_and_grad(loglik)(loglik.start)
    assert found[0].dtype == np.float32
    assert float(loglik.contributions(loglik.start).sum()) == pytest.approx(
        float(found[0]), rel=1e-5
    )
    with jax.enable_x64(True):
        exact = sl.log_likelihood(work.model, frame)
        assert_agree(found, jax.value_and_grad(exact)(exact.start), 1e-4)


def test_data_beyond_the_devices_memory_stream_through_it():
    work = WORKLOADS["tobit"]
    frame = work.cohort(30_000).assign(site=lambda own: own.index % 50)
    held, streamed = (
        sl.fit(work.model, frame, cluster="site", device_memory=each) for each in (None, 2e6)
    )
    assert (held.hardware.streamed, streamed.hardware.streamed) == (False, True)
    np.testing.assert_allclose(streamed.params, held.params, rtol=1e-8)
    np.testing.assert_allclose(streamed.bse, held.bse, rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "finds none here"),
        ({"device": "cuda:0"}, "Unknown device"),
        ({"precision": "float16"}, "Unknown precision"),
        ({"device_memory": 8}, "in bytes"),
    ],
)
def test_what_is_not_there_is_refused(options, message):
    present = options.get("device") == jax.default_backend()
    with contextlib.nullcontext() if present else pytest.raises(sl.SelectlikError, match=message):
        fit_with_problems(model(), trial(), **options)
