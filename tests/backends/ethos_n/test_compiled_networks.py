"""What Arm's library compiles is the stage that graphfix wrote. `--seeds N` tries more networks."""

import tarfile

import pytest
from support import tempting_nets
from support.arm import RELEASES, releases_for
from support.attention_forms import matching, scattered_kinds
from support.awkward_forms import AWKWARD, INPUTS, smooth_samples
from support.builds import build
from support.direct_forms import FILLINGS, direct_net
from support.exported_forms import FORMS, around
from support.graphs import Net
from support.moving_nets import moving_net
from support.mutations import lost_mutations
from support.random_nets import options_for, random_net
from support.rewriting import apply
from support.uneven_nets import ROUTES, uneven_net

from graphfix.backends.ethos_n.compiled_network import driver_release, network_in
from graphfix.backends.tflite.graph import Graph
from graphfix.config.plan import Plan
from graphfix.passes import AttentionToConv
from graphfix.passes.approximate.attention import training

pytestmark = pytest.mark.ethos_n
both_kinds = pytest.mark.parametrize("make", [random_net, moving_net])


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--seeds")))


@both_kinds
def test_random_net_reads_back(make, seed, driver_for, tmp_path):
    options = options_for(seed)
    drivers = list(map(driver_for, releases_for(options["driver"])))
    for graph in build(make(seed), tmp_path, **options).graphs():
        for driver in drivers:
            driver.read_back(graph)


@pytest.mark.parametrize("variant", range(2))
@pytest.mark.parametrize("name", FORMS)
def test_exported_form_reads_back(name, variant, driver_for, tmp_path):
    (graph,) = build(around(FORMS[name], variant), tmp_path).graphs()
    for release in RELEASES:
        driver_for(release).read_back(graph)


@pytest.mark.parametrize("options", [{}, {"symmetric": True}, {"activation_bits": 4, "weight_bits": 4}], ids=str)
@pytest.mark.parametrize("name", tempting_nets.NAMES)
def test_tempting_net_reads_back(name, options, driver_for, tmp_path):
    drivers = list(map(driver_for, RELEASES))
    for graph in build(tempting_nets.tempting_net(name), tmp_path, **tempting_nets.OPTIONS, **options).graphs():
        for driver in drivers:
            driver.read_back(graph)


@pytest.mark.usefixtures("eager_widening")
@pytest.mark.parametrize("widens", [True, False])
@pytest.mark.parametrize("route", ROUTES)
def test_remedies_for_int8_read_back(route, widens, driver_for, tmp_path):
    drivers = list(map(driver_for, RELEASES))
    for graph in with_remedies(route, widens, tmp_path).graphs():
        for driver in drivers:
            driver.read_back(graph)


@pytest.mark.usefixtures("eager_widening")
@pytest.mark.parametrize("widens", [True, False])
def test_no_mutation_of_a_remedy_is_lost(widens, driver_for, tmp_path):
    (graph,) = with_remedies("add", widens, tmp_path).graphs()
    lost, counts = lost_mutations(graph, list(map(driver_for, RELEASES)))
    assert (lost, counts["kept"] > 10 * counts["refused"]) == ([], True)


@pytest.mark.parametrize(("channels", "size"), [(32, (20, 20)), (24, (13, 13)), (16, (15, 34))])
def test_attention_with_a_mean_reads_back(channels, size, driver_for, tvmc, tmp_path):
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, *size), channels, 3))
    model = net.model(net.conv(net.Add(x, net.attention(x)), 8))
    built = build(apply(model, AttentionToConv(with_mean=True), samples=8).model, tmp_path, tvmc=tvmc)
    (graph,) = built.graphs()
    assert built.report.compiles[0].status == "compiled"
    for release in RELEASES:
        driver_for(release).read_back(graph)


def with_remedies(route, widens, folder):
    """A plan that names an activation keeps its hinge."""
    model = uneven_net("silu", route)
    sites = [] if widens else [node.name for node in model.graph.node if node.op_type == "Mul"]
    built = build(model, folder, plan=Plan(activations=dict.fromkeys(sites, "fit")))
    assert any(("pieces" if widens else "magnified") in text for text in built.report.layers_at_fault[0].remedies)
    return built


@pytest.mark.parametrize("release", RELEASES)
def test_demo_reads_back(release, driver_for, demo_build):
    driver_for(release).read_back(Graph.read((demo_build / "npu.tflite").read_bytes()))


@both_kinds
def test_no_mutation_is_lost(make, driver_for, tmp_path):
    drivers = list(map(driver_for, RELEASES))
    (graph,) = build(make(1), tmp_path).graphs()
    lost, counts = lost_mutations(graph, drivers)
    assert lost == []
    assert counts["kept"] > 10 * counts["refused"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_release_is_read_from_the_compiled_network(release, driver_for, tmp_path):
    driver = driver_for(release)
    assert driver_release(driver.compile(*build(random_net(1), tmp_path).graphs())).endswith(release)


@both_kinds
@pytest.mark.parametrize("number", range(3))
def test_tvm_compiles_the_same_bytes_as_the_client(make, number, tvmc, driver_for, tmp_path):
    """So what the other tests show of the client's networks holds for TVM's."""
    driver = driver_for("23.02")
    built = build(make(number), tmp_path, tvmc=tvmc, resize="keep")
    with tarfile.open(built.folder / "npu.tar") as archive:
        assert network_in(archive.extractfile("mod.so").read()) == driver.compile(built.graphs()[0])
    assert built.report.compiles[0].driver.endswith("23.02")


@both_kinds
def test_random_net_for_the_library_itself_compiles(make, seed, sdk_of, tmp_path):
    """Such a build fails unless it reads back."""
    options = {"silu": "exact" if seed % 2 else "auto"} | options_for(seed)
    built = build(make(seed), tmp_path, sdk=sdk_of(options.pop("driver")), **options)
    assert all(step.detail.endswith("and read back") for step in built.report.compiles)


@pytest.mark.parametrize("name", FILLINGS)
def test_form_beyond_tvm_reads_back(name, sdk_of, tmp_path):
    (step,) = build(direct_net(name), tmp_path, sdk=sdk_of("25.03"), silu="exact").report.compiles
    assert step.detail.endswith("and read back")


@pytest.mark.parametrize(
    ("release", "name"),
    [
        *(("25.03", name) for name in ("silu", "hard-swish", "product", "bilinear", "oblong-pool", "padding")),
        *((release, "deconv-3x3") for release in RELEASES),
        ("25.03", "hard-excite"),
    ],
)
def test_no_mutation_of_a_form_beyond_tvm_is_lost(release, name, sdk_of, driver_for, tmp_path):
    (graph,) = build(direct_net(name, 4, 5), tmp_path, sdk=sdk_of(release), silu="exact").graphs()
    lost, counts = lost_mutations(graph, [driver_for(release)])
    assert (lost, counts["kept"] > 10 * counts["refused"]) == ([], True)


@pytest.mark.parametrize("size", [(20, 20), (13, 13), (15, 34)])
@pytest.mark.parametrize("route", ["tvmc", *RELEASES])
def test_linear_attention_reads_back(size, route, driver_for, sdk_of, tvmc, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_STEPS", 50)
    net = Net()
    model = net.model(net.conv(matching(net, net.input(1, 32, *size)), 8))
    tools = {"tvmc": tvmc} if route == "tvmc" else {"sdk": sdk_of(route)}
    built = build(model, tmp_path, scattered_kinds(model, 60), attention="linear-8", **tools)
    (graph,) = built.graphs()
    assert built.report.compiles[0].status == "compiled"
    assert {each.code for each in graph.operators} & {"LOGISTIC", "MUL"} == {"LOGISTIC", *["MUL"] * (route == "25.03")}
    for release in RELEASES if route == "tvmc" else [route]:
        driver_for(release).read_back(graph)


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("release", RELEASES)
def test_a_write_after_an_unusual_input_reads_back(release, number, sdk_of, tmp_path):
    net = Net(number)
    x = net.Relu(net.conv(list(INPUTS.values())[number % 2](net, 1, 16, 20), 16, 3))
    model = net.model(net.conv(AWKWARD["written_part"](net, x, *net.shape(x)[1:]), 8))
    (step,) = build(model, tmp_path, smooth_samples(model), sdk=sdk_of(release)).report.compiles
    assert step.detail.endswith("and read back")
