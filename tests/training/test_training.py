import numpy as np
import pytest
import tifffile
import torch

from ctfix.cli.train import TrainingOptions
from ctfix.cli.train_run import make_plan, metal_recipe
from ctfix.errors import InputError
from ctfix.networks.weights import Weights
from ctfix.pipeline.volumes import read_sample
from ctfix.simulate.objects import radius_grid
from ctfix.training.checkpoint import content_digest
from ctfix.training.loop import checkpoint_of
from ctfix.training.metal.recipes import DualDomainRecipe, ImplantRecipe, PartRecipe
from ctfix.training.metal.setup import ScanSetup
from ctfix.training.truncation.recipes import PidnetRecipe, SinogramRecipe, StackRecipe
from ctfix.training.user_data import read_whole_slices
from tests.corrections.truncation.test_correction import SCANS, plain, scan_of
from tests.operators import spheres
from tests.pipeline.scans import ctfix, report_of, small_scan, small_stack

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "kind", [SinogramRecipe, StackRecipe, PidnetRecipe, PartRecipe, ImplantRecipe, DualDomainRecipe]
)
def test_a_recipe_reaches_every_weight_and_its_shipped_model_improves_its_examples(kind):
    recipe = kind(CPU, [(radius_grid(512, CPU) < 0.9).half().numpy()[None]])
    if hasattr(recipe, "setup"):
        A = spheres.projector("fan", range(0, 360, 3), columns=256, column_mm=0.2)
        recipe.setup = ScanSetup(projector=A)
    Weights.for_model(recipe.name).load_into(recipe.model)
    examples = recipe.examples(np.random.default_rng(1))
    sum(recipe.losses(examples).values()).backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in recipe.model.parameters())
    with torch.no_grad():
        batch = recipe.compare(examples)
    weights = 1 if batch.weights is None else batch.weights
    before, after = (((x - batch.truth) ** 2 * weights).mean() for x in (batch.before, batch.after))
    assert after < before


def test_a_lab_adapts_pidnet_to_unpaired_stacks_and_selects_it(tmp_path):
    tifffile.imwrite(tmp_path / "cut.tif", plain(scan_of(SCANS["fan"]))[0])
    tifffile.imwrite(tmp_path / "clean.tif", plain(scan_of(SCANS["fan"].widened(86, 86)))[0])
    weights = tmp_path / "lab.safetensors"
    stacks = "--truncated", tmp_path / "cut.tif", "--clean", tmp_path / "clean.tif"
    done = ctfix("train", "truncation", *stacks, "--steps", 2, "-o", weights)
    assert done.returncode == 0, done.stderr
    assert (
        Weights.open(weights).model_card["training"][:-1]
        == Weights.for_model("pidnet").model_card["training"]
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
    [stack] = read_whole_slices([tmp_path], None)
    assert stack.shape == (2, 512, 512)
    assert (stack == 1.5).all()
    np.savez(tmp_path / "b.npz", hu=np.array([{}], object))
    with pytest.raises(Exception, match=r"b\.npz: expected an archive"):
        read_whole_slices([tmp_path], None)


def test_data_that_could_teach_nothing_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", hu=np.full((8, 8), np.nan))
    tifffile.imwrite(tmp_path / "b.tif", np.zeros((40, 40), np.uint16))
    for name in ("a.npz", "b.tif"):
        with pytest.raises(InputError, match="blank or not numbers"):
            read_whole_slices([tmp_path / name], None)
    for shape in ((0, 8, 8), (1, 50), (9,)):
        np.savez(tmp_path / "c.npz", hu=np.ones(shape))
        with pytest.raises(InputError, match="at least 8 wide"):
            read_whole_slices([tmp_path / "c.npz"], None)
    with pytest.raises(InputError, match="Only --model implants"):
        metal_recipe("parts", (), TrainingOptions(whole=[tmp_path]))


def test_hidden_files_do_not_hide_a_folders_stacks(tmp_path):
    for name in "ab":
        small_stack(tmp_path / name / "stack.tif")
    (tmp_path / ".DS_Store").touch()
    assert len(read_whole_slices([tmp_path], None)) == 2


def test_a_checkpoint_is_no_leave_to_replace_weights(tmp_path):
    output, recipe = tmp_path / "lab.safetensors", SinogramRecipe(CPU)
    checkpoint_of(recipe, make_plan(recipe, TrainingOptions(output=output))).save(recipe, [], 1, 60)
    output.with_suffix(".png").touch()
    assert make_plan(recipe, TrainingOptions(output=output)).output == output
    output.touch()
    with pytest.raises(InputError, match="exists"):
        make_plan(recipe, TrainingOptions(output=output))


def test_only_as_much_is_read_as_training_can_use(tmp_path):
    discs = tifffile.imread(small_stack(tmp_path / "a.tif", 40))
    numbered = discs + np.arange(40, dtype="f4")[:, None, None]
    tifffile.imwrite(tmp_path / "a.tif", numbered, photometric="minisblack")
    sample = read_sample(tmp_path / "a.tif", None, 4, 16).data[:]
    np.testing.assert_array_equal(sample, numbered[5::10])

    binned = read_sample(small_scan(tmp_path / "a.h5", "cone"), None, 3, 30).data[:]
    assert len(binned) == 3 and 30 <= binned.shape[1] <= 33
    assert np.median(binned[1, 12:20, 12:20]) == pytest.approx(spheres.BODY, rel=0.03)


def test_a_labs_metals_voltage_and_scanner_tell_one_run_from_another():
    changes = {}, {"columns": 67}, {"voxel_mm": 1.0}, {"source_to_axis_mm": 100.0}
    scanners = [ScanSetup(projector=spheres.projector("fan", **changed)) for changed in changes]
    setups = [ScanSetup(), ScanSetup(kvp=90), ScanSetup(metals=("iron",)), *scanners]
    again = ScanSetup(projector=spheres.on(spheres.projector("fan"), memory_bytes=1 << 30))
    digests = [content_digest(PartRecipe(CPU, (), s).user_data()) for s in (*setups, again)]
    assert len(set(digests)) == len(setups) and digests[-1] == digests[3]
