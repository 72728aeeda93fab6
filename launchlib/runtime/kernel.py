"""Kernels, and the ways to launch one."""

from typing import SupportsIndex, final

from launchlib.arguments.packing import Packer
from launchlib.arguments.refusal import describe
from launchlib.arguments.signature import Signature
from launchlib.backend.handle import Handle
from launchlib.backend.protocol import Function
from launchlib.capability.feature import Feature
from launchlib.config.checks import check_block, with_compiled_cluster
from launchlib.config.dimensions import Block, ClusterDim, Dim3, DimLike, Grid
from launchlib.config.params import Attributes, LaunchParams, check_shared_memory
from launchlib.config.resources import KernelResources
from launchlib.config.values import whole_number
from launchlib.errors import ClosedError, LaunchConfigError
from launchlib.interop.current import current_streams
from launchlib.runtime import hooks
from launchlib.runtime.fast_path import IN_C, Bound, introduce, with_fast_path
from launchlib.runtime.plan import Plan
from launchlib.runtime.resource import Resource
from launchlib.runtime.stream import Stream, default_stream, resolve_stream

_MOST_CACHED_PLANS = 256


@final
class Kernel(Resource):
    """A `__global__` function. Made by `Module.kernel()`; it keeps its module alive."""

    __slots__ = ("_function", "_last_launch", "_latest", "_module", "_packer", "_plans")

    def __init__(self, module: Resource, function: Function, signature: Signature) -> None:
        self._module = module
        self._function: Function | None = function
        self._packer = Packer(signature)
        self._plans: dict[object, Plan] = {}
        self._latest: tuple[LaunchParams, Plan] | None = None
        self._last_launch: object = None
        """What C keeps of the last `launch()`."""
        super().__init__(module._state, module._open())

    @property
    def name(self) -> str:
        return self._packer.signature.kernel

    @property
    def signature(self) -> Signature:
        return self._packer.signature

    @property
    def resources(self) -> KernelResources:
        """Registers, static shared memory, and the bounds that the kernel was compiled with."""
        return self._open_function()[1].resources

    def launch(self, params: LaunchParams, stream: object, *args: object) -> None:
        """Check the launch and its arguments, then enqueue it on `stream`."""
        loaded, latest = self._handle or self._open(), self._latest
        # Hashing the configuration would take longer than all the checks on the arguments.
        plan = latest[1] if latest and latest[0] is params else self._plan(params)
        plan.run(loaded, resolve_stream(self._state, stream), args)

    def bind(self, params: LaunchParams, stream: object = None) -> "BoundKernel":
        """Check the configuration once, and return a function that takes the arguments.

        With no `stream`, each call uses the one that is current then.
        """
        plan, state = self._plan(params), self._state
        if stream is None:
            return BoundKernel(self, plan, default_stream(state), follows=True)
        return BoundKernel(self, plan, resolve_stream(state, stream), follows=False)

    def max_active_blocks(self, block: DimLike, shared_mem_bytes: SupportsIndex = 0) -> int:
        """How many such blocks one multiprocessor runs at once."""
        _loaded, function = self._open_function()
        threads = Block.of(block)
        threads.validate(self._state.device)
        check_block(threads, function.resources)
        dynamic = self._checked_shared_memory(shared_mem_bytes)
        return self._known(function.active_blocks(threads.size, dynamic), "count of active blocks")

    def max_active_clusters(self, params: LaunchParams) -> int:
        """How many clusters of such a launch the whole device runs at once."""
        _loaded, function = self._open_function()
        self._state.device.require(Feature.THREAD_BLOCK_CLUSTERS)
        self._plan(params)
        clustered = with_compiled_cluster(params, function.resources)
        if clustered.cluster is None:
            raise LaunchConfigError(f"{self.name}: params has no cluster. Pass cluster=.")
        return self._known(function.active_clusters(clustered), "count of active clusters")

    def suggested_block_size(self, shared_mem_bytes: SupportsIndex = 0) -> int:
        """The largest block size that keeps the most threads resident."""
        _loaded, function = self._open_function()
        dynamic = self._checked_shared_memory(shared_mem_bytes)
        if required := function.resources.required_block:
            return required.size
        return self._known(function.suggested_block_size(dynamic), "best block size")

    def close(self) -> None:
        """Give up this kernel. Its module and the module's other kernels stay usable."""
        super().close()
        self._function = self._last_launch = self._latest = None
        self._plans.clear()

    def _open(self) -> Handle:
        if self._handle is None and self._module.closed and not self._state.closed:
            raise ClosedError(f"{self.name} cannot be used: its Module was closed. Load it again.")
        return super()._open()

    def _open_function(self) -> tuple[Handle, Function]:
        function = self._function
        handle = self._open()
        assert function is not None
        return handle, function

    def _known(self, answer: int | None, what: str) -> int:
        if answer is None:
            assert self._state.dry_run
            self._state.dry_run.cannot_know(f"{what} for {self.name}")
        return answer

    def _checked_shared_memory(self, shared_mem_bytes: SupportsIndex) -> int:
        dynamic = whole_number(shared_mem_bytes, "shared_mem_bytes", minimum=0)
        check_shared_memory(dynamic, self._state.device, self.resources.static_shared_bytes or 0)
        return dynamic

    def _plan(self, params: LaunchParams) -> Plan:
        _loaded, function = self._open_function()
        if not isinstance(params, LaunchParams):
            raise LaunchConfigError(
                f"{self.name}: params is {describe(params)}; it must be a LaunchParams. "
                "To give grid= and block= directly, use launchlib.launch()."
            )
        self._state.checks += 1
        plan = self._plans.get(params)
        if plan is None:
            plan = Plan(self._state, function, self._packer, params)
            # A cached plan would keep an attribute's event or array alive.
            if plan.holds_resources:
                return plan
            self._remember(params, plan)
        if plan.fast_path:
            self._latest = params, plan
        return plan

    def _remember(self, key: object, plan: Plan) -> None:
        if len(self._plans) >= _MOST_CACHED_PLANS:
            self._plans.clear()
        self._plans[key] = plan

    def __repr__(self) -> str:
        return f"<Kernel{' closed' * self.closed} {self.signature}>"


@final
class BoundKernel(Bound):
    """A kernel with its configuration and stream. Call it with the kernel's arguments."""

    __slots__ = ("_follows", "_kernel", "_plan", "_stream")

    def __init__(self, kernel: Kernel, plan: Plan, stream: Stream, follows: bool) -> None:
        self._kernel = kernel
        self._plan = plan
        self._stream = stream
        self._follows = follows
        """Whether `_stream` holds only while no library has made another current."""

    def _call_in_python(self, /, *args: object, **keywords: object) -> None:
        kernel = self._kernel
        if keywords:
            args = tuple(kernel._packer.in_order(args, keywords))
        loaded = kernel._handle or kernel._open()
        stream = resolve_stream(kernel._state, None) if self._follows else self._stream
        self._plan.run(loaded, stream, args)

    if not IN_C:

        def __call__(self, /, *args: object, **keywords: object) -> None:
            loaded, fast_path = self._kernel._handle, self._plan.fast_path
            if (
                keywords
                or hooks.allocating
                or (self._follows and fast_path and current_streams(self._kernel._state.ordinal))
                or not (loaded and fast_path and fast_path(self._stream, args))
            ):
                self._call_in_python(*args, **keywords)

    def __repr__(self) -> str:
        return f"<BoundKernel {self._kernel.signature} {self._plan.params}>"


introduce(BoundKernel, Kernel, Plan)


def _is_cacheable(shape: object, role: type) -> bool:
    """Equal values must mean the same, and `(4.0, True)` equals `(4, 1)`."""
    if type(shape) is tuple:
        return {*map(type, shape)} == {int}
    return type(shape) in (int, Dim3, role)


def _require_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise LaunchConfigError(
            f"the kernel is {describe(kernel)}; it must be a Kernel, from module.kernel(name)."
        )


@with_fast_path
def launch(
    kernel: Kernel,
    *args: object,
    grid: DimLike,
    block: DimLike,
    stream: object = None,
    shared_mem_bytes: SupportsIndex = 0,
    cluster: DimLike | None = None,
    non_portable_cluster: bool = False,
    cooperative: bool = False,
    attributes: Attributes = (),
) -> None:
    """Launch `kernel` with `args`. The keywords are `stream` and the fields of `LaunchParams`."""
    if type(kernel) is not Kernel:
        _require_kernel(kernel)
    # `native/calls.c` makes the same key.
    fields = grid, block, shared_mem_bytes, cluster, non_portable_cluster, cooperative
    is_cacheable = (
        type(attributes) is tuple
        and not attributes
        and type(shared_mem_bytes) is int
        and type(non_portable_cluster) is type(cooperative) is bool
        and (type(grid) is int or _is_cacheable(grid, Grid))
        and (type(block) is int or _is_cacheable(block, Block))
        and (cluster is None or _is_cacheable(cluster, ClusterDim))
    )
    loaded, state = kernel._handle or kernel._open(), kernel._state
    plan = kernel._plans.get(fields) if is_cacheable else None
    if plan is None:
        try:
            params = LaunchParams(*fields, attributes)
        except LaunchConfigError as error:
            raise LaunchConfigError(f"{kernel.name}: {error}") from None
        plan = kernel._plan(params)
        if is_cacheable and not state.dry_run:
            kernel._remember(fields, plan)
    plan.run(loaded, resolve_stream(state, stream), args)


def cluster_launch(kernel: Kernel, params: LaunchParams, stream: object, *args: object) -> None:
    """As `Kernel.launch`, for `params` that must have a cluster."""
    _require_kernel(kernel)
    if isinstance(params, LaunchParams) and params.cluster is None:
        raise LaunchConfigError(f"{kernel.name}: params has no cluster. Use ClusterLaunchParams.")
    kernel.launch(params, stream, *args)
