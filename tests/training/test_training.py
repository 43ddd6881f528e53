from copy import deepcopy

import numpy as np
import pytest
import tifffile
import torch

from ctfix.errors import InputError
from ctfix.networks.weights import Weights
from ctfix.pipeline.volumes import read_sample
from ctfix.simulate.objects import radius_grid
from ctfix.training.checkpoint import content_digest
from ctfix.training.loop import checkpoint_of
from ctfix.training.material import whole_slices
from ctfix.training.metal.part_examples import Lab
from ctfix.training.metal.recipes import DualDomainRecipe, ImplantRecipe, PartRecipe
from ctfix.training.truncation.recipes import PidnetRecipe, RayRecipe, StackRecipe
from ctfix.training.wishes import Wishes, metal_recipe, plan
from tests.corrections.truncation.test_correction import SCANS, plain, scan_of
from tests.operators import spheres
from tests.pipeline.scans import ctfix, report_of, small_scan, small_stack

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "kind", [RayRecipe, StackRecipe, PidnetRecipe, PartRecipe, ImplantRecipe, DualDomainRecipe]
)
def test_a_recipe_reaches_every_weight_and_its_shipped_model_improves_its_examples(kind):
    recipe = kind(CPU, [(radius_grid(512, CPU) < 0.9).half().numpy()[None]])
    if hasattr(recipe, "lab"):
        recipe.lab = Lab(geometry=spheres.scan("fan", range(0, 360, 3), columns=256, column_mm=0.2))
    Weights.for_model(recipe.name).load_into(recipe.model)
    examples = recipe.examples(np.random.default_rng(1))
    sum(recipe.losses(examples).values()).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in recipe.model.parameters())
    with torch.no_grad():
        trial = recipe.trial(examples)
    weights = 1 if trial.weights is None else trial.weights
    before, after = (((x - trial.truth) ** 2 * weights).mean() for x in (trial.before, trial.after))
    assert after < before


def test_a_lab_adapts_pidnet_to_unpaired_stacks_and_selects_it(tmp_path):
    tifffile.imwrite(tmp_path / "cut.tif", plain(scan_of(SCANS["fan"]))[0])
    tifffile.imwrite(tmp_path / "clean.tif", plain(scan_of(SCANS["fan"].widened(86, 86)))[0])
    weights = tmp_path / "lab.safetensors"
    stacks = "--truncated", tmp_path / "cut.tif", "--clean", tmp_path / "clean.tif"
    done = ctfix("train", "truncation", *stacks, "--steps", 2, "-o", weights)
    assert done.returncode == 0, done.stderr
    assert (
        Weights.open(weights).card["training"][:-1] == Weights.for_model("pidnet").card["training"]
    )
    assert ctfix("train", "truncation", *stacks, "--steps", 2, "-o", weights).returncode == 2

    ctfix("truncation", tmp_path / "cut.tif", "--weights", weights, "-o", tmp_path / "out")
    [outcome] = report_of(tmp_path / "out")["corrections"]
    assert (outcome["method"], list(outcome["weights"])) == ("pidnet", ["lab.safetensors"])
    refused = ctfix("metal", tmp_path / "cut.tif", "--weights", weights, "-o", tmp_path / "no")
    assert (refused.returncode, "does not correct metal" in refused.stderr) == (2, True)


def test_a_lab_adapts_the_part_model_to_its_profile(tmp_path):
    weights = tmp_path / "lab.safetensors"
    options = "--profile", "industrial", "--metal", "titanium", "--steps", 1, "-o", weights
    done = ctfix("train", "metal", *options)
    assert done.returncode == 0, done.stderr
    assert Weights.open(weights).model == "metal-parts"


def test_slices_are_read_relative_to_water_and_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", hu=np.full((2, 64, 64), 500, np.int16))
    [stack] = whole_slices([tmp_path], None)
    assert stack.shape == (2, 512, 512)
    assert (stack == 1.5).all()
    np.savez(tmp_path / "b.npz", hu=np.array([{}], object))
    with pytest.raises(Exception, match=r"b\.npz: expected an archive"):
        whole_slices([tmp_path], None)


def wishes(**given):
    unset = dict.fromkeys(Wishes.__dataclass_fields__)
    return Wishes(**unset | {"whole": (), "minutes": 1} | given)


def test_data_that_could_teach_nothing_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", hu=np.full((8, 8), np.nan))
    tifffile.imwrite(tmp_path / "b.tif", np.zeros((40, 40), np.uint16))
    for name in ("a.npz", "b.tif"):
        with pytest.raises(InputError, match="blank or not numbers"):
            whole_slices([tmp_path / name], None)
    for shape in ((0, 8, 8), (1, 50), (9,)):
        np.savez(tmp_path / "c.npz", hu=np.ones(shape))
        with pytest.raises(InputError, match="at least 8 wide"):
            whole_slices([tmp_path / "c.npz"], None)
    with pytest.raises(InputError, match="Only --model implants"):
        metal_recipe("parts", (), wishes(whole=[tmp_path]))


def test_hidden_files_do_not_hide_a_folders_stacks(tmp_path):
    for name in "ab":
        small_stack(tmp_path / name / "stack.tif")
    (tmp_path / ".DS_Store").touch()
    assert len(whole_slices([tmp_path], None)) == 2


def test_a_checkpoint_is_no_leave_to_replace_weights(tmp_path):
    output, recipe = tmp_path / "lab.safetensors", RayRecipe(CPU)
    checkpoint_of(recipe, plan(recipe, wishes(output=output))).save(recipe, [], 1, 60)
    output.with_suffix(".png").touch()
    assert plan(recipe, wishes(output=output)).output == output
    output.touch()
    with pytest.raises(InputError, match="exists"):
        plan(recipe, wishes(output=output))


def test_only_as_much_is_read_as_training_can_use(tmp_path):
    discs = tifffile.imread(small_stack(tmp_path / "a.tif", 40))
    numbered = discs + np.arange(40, dtype="f4")[:, None, None]
    tifffile.imwrite(tmp_path / "a.tif", numbered, photometric="minisblack")
    sample = read_sample(tmp_path / "a.tif", None, 4, 16).data[:]
    np.testing.assert_array_equal(sample, numbered[5::10])

    binned = read_sample(small_scan(tmp_path / "a.h5", "cone"), None, 3, 30).data[:]
    assert len(binned) == 3 and 30 <= binned.shape[1] <= 33
    assert np.median(binned[1, 12:20, 12:20]) == pytest.approx(spheres.BODY, rel=0.03)


def test_a_labs_metals_voltage_and_rays_tell_one_run_from_another():
    fan = spheres.scan("fan")
    labs = [
        Lab(),
        Lab(kvp=90),
        Lab(metals=("iron",)),
        Lab(geometry=fan),
        Lab(geometry=fan.widened(1, 1)),
    ]
    digests = [
        content_digest(PartRecipe(CPU, (), lab).material()) for lab in (*labs, deepcopy(labs[-1]))
    ]
    assert len(set(digests)) == len(labs) and digests[-1] == digests[-2]
