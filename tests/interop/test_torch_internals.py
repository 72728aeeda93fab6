"""What the checks use of torch. They suppress its errors, so a change there would be silent."""

import gc
import inspect

import pytest


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("current_device", ()),
        ("device_count", ()),
        ("is_current_stream_capturing", ()),
        ("is_initialized", ()),
        ("memory_allocated", (0,)),
    ],
)
def test_torch_cuda_takes_the_calls_that_the_checks_make(torch, name, arguments):
    inspect.signature(getattr(torch.cuda, name)).bind(*arguments)


def test_a_stream_has_the_fields_that_name_its_handle(torch):
    stream = torch.Stream("cpu")
    fields = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    assert torch.Stream(**fields) == stream
    assert hasattr(stream, "wait_event")


def test_the_collector_lists_tensors_and_storages(torch):
    tensor, storage = torch.ones(4), torch.UntypedStorage(16)
    assert {id(tensor), id(storage)} <= set(map(id, gc.get_objects()))


def test_a_slice_shows_the_whole_storage_that_it_keeps_alive(torch):
    whole = torch.ones(100)
    storage = whole[10:20].untyped_storage()
    assert (storage.data_ptr(), storage.nbytes()) == (whole.data_ptr(), 400)


def test_only_borrowed_storage_cannot_be_resized(torch):
    own = torch.ones(4)
    assert own.untyped_storage().resizable()
    assert not torch.from_dlpack(own).untyped_storage().resizable()


def test_a_subclasss_storage_can_be_read_without_running_its_code(torch):
    class Touchy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *args, **kwargs):
            raise NotImplementedError

    tensor = torch.ones(4).as_subclass(Touchy)
    with pytest.raises(NotImplementedError):
        torch.Tensor.untyped_storage(tensor)
    with torch._C.DisableTorchFunction():
        assert torch.Tensor.untyped_storage(tensor).nbytes() == 16


def test_no_process_group_is_open_at_first(torch):
    assert torch.distributed.is_initialized() is False
