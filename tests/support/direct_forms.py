"""Networks with the forms that only Arm's own library takes, and stand-ins for that library."""

from graphfix.config.toolchain import ToolchainProfile
from support.fake_tvmc import script
from support.graphs import Net

FORMS = ("silu", "product", "bilinear-resize", "per-channel-deconvolution", "oblong-max-pool")
SDK_25_03 = ToolchainProfile("sdk", "25.03", "25.03", FORMS)


def excite(net, x, gate="Sigmoid"):
    squeezed = net.Relu(net.conv(net.GlobalAveragePool(x), 8))
    return net.Mul(x, net.node(gate, net.conv(squeezed, net.shape(x)[1])))


def _uneven_deconv(net, x, kernel, pads=0):
    weights = net.random(16, 16, kernel, kernel, scale=0.2) * net.rng.uniform(0.05, 1, (1, 16, 1, 1)).astype("f")
    extra = {"pads": [0, 0, 1, 1]} if pads else {}
    return net.ConvTranspose(x, weights, strides=[2, 2], **extra)


def _aligned(net, x):
    sizes = [*net.shape(x)[:2], *(2 * side - 1 for side in net.shape(x)[2:])]
    return net.Resize(x, "", "", sizes, mode="linear", coordinate_transformation_mode="align_corners")


def _split_after_silu(net, x):
    first, second = net.split(net.silu(net.conv(x, 64)), [32, 32])
    return net.Concat(first, second, net.Add(second, net.silu(net.conv(second, 32, 3))), axis=1)


FILLINGS = {
    "silu": lambda net, x: net.silu(x),
    "hard-swish": lambda net, x: net.HardSwish(x),
    "hard-swish-by-relu6": lambda net, x: net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "excite": excite,
    "hard-excite": lambda net, x: excite(net, net.Relu(x), "HardSigmoid"),
    "excite-after-silu": lambda net, x: excite(net, net.silu(x)),
    "expanded-gate": lambda net, x: net.Mul(net.Expand(net.Sigmoid(net.GlobalAveragePool(x)), net.shape(x)), x),
    "gate-by-pixel": lambda net, x: net.Mul(x, net.Sigmoid(net.conv(x, 1, 3))),
    "gate-by-row": lambda net, x: net.Mul(x, net.Sigmoid(net.AveragePool(x, kernel_shape=[1, net.shape(x)[3]]))),
    "product": lambda net, x: net.Mul(x, net.conv(x, 16)),
    "square": lambda net, x: net.Mul(x, x),
    "split-after-silu": _split_after_silu,
    "bilinear": lambda net, x: net.resize(x, 2, "linear", "asymmetric"),
    "aligned-bilinear": _aligned,
    "oblong-pool": lambda net, x: net.MaxPool(x, kernel_shape=[3, 5], pads=[1, 2, 1, 2]),
    "deconv-2x2": lambda net, x: _uneven_deconv(net, x, 2),
    "deconv-3x3": lambda net, x: _uneven_deconv(net, x, 3, pads=1),
    "padding": lambda net, x: net.Relu(net.Pad(x, [0, 0, 3, 1, 0, 0, 2, 5])),
}
PRODUCTS = list(FILLINGS)[:12]


def direct_net(name, height=12, width=9):
    net = Net()
    return net.model(net.conv(FILLINGS[name](net, net.conv(net.input(1, 16, height, width), 16, 3)), 16, 3))


def fake_sdk(folder, version="6.0.0", header=""):
    """Only the files by which one is recognised."""
    (folder / "include" / "ethosn_support_library").mkdir(parents=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    lines = [f"#define ETHOSN_SUPPORT_LIBRARY_VERSION_{name} {number}\n" for name, number in parts]
    (folder / "include" / "ethosn_support_library" / "Support.hpp").write_text("".join(lines) + header)
    (folder / "lib").mkdir()
    (folder / "lib" / "libEthosNSupport.so").touch()
    return folder


def compiler_of_a_client(folder, body, version="6.0.0"):
    """A stand-in for CXX. Its client is a script that runs `body` to compile. It logs each call to builds.txt."""
    client = script(folder, f'[ "$1" = --version ] && echo {version} && exit\n{body}', "fake-client")
    return script(folder, f"echo >> '{folder}/builds.txt'\nfor last; do :; done\ncp '{client}' \"$last\"", "cxx")
