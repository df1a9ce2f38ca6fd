// The driver calls that the simulator answers. The simulator and its forwarding library each include this file with
// their own `calls!`. Handles are `usize`, which the C ABI passes as it does pointers.
calls! {
    cuInit(flags: u32) => device::init(flags);
    cuDriverGetVersion(version: *mut i32) => put(version, device::DRIVER_VERSION);
    cuGetErrorName(code: u32, text: *mut *const c_char) => put(text, device::describe(code)?.0.as_ptr());
    cuGetErrorString(code: u32, text: *mut *const c_char) => put(text, device::describe(code)?.1.as_ptr());
    // NVRTC calls this whenever it finds a driver, and crashes if the symbol is missing.
    cuGetExportTable(_table: usize, _id: usize) => Err(Status::NotSupported.because("there are no export tables"));

    cuDeviceGetCount(count: *mut i32) => put(count, device::check(0).map(|()| 1)?);
    cuDeviceGet(out: *mut i32, ordinal: i32) => put(out, device::check(ordinal).map(|()| ordinal)?);
    cuDeviceGetName(name: *mut u8, length: i32, dev: i32) => device::name(name, length, dev);
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, dev: i32) => put(value, device::attribute(attribute, dev)?);
    cuDeviceTotalMem_v2(bytes: *mut usize, dev: i32) => put(bytes, device::total_memory(dev)?);

    cuDevicePrimaryCtxRetain(out: *mut usize, dev: i32) => put(out, context::retain(dev)?);
    cuDevicePrimaryCtxRelease_v2(dev: i32) => context::release(dev);
    cuCtxGetCurrent(out: *mut usize) => put(out, context::current()?);
    cuCtxSetCurrent(handle: usize) => context::set_current(handle);
    cuCtxPushCurrent_v2(handle: usize) => context::push(handle);
    cuCtxPopCurrent_v2(out: *mut usize) => put_optional(out, context::pop()?);
    cuCtxGetDevice(out: *mut i32) => put(out, context::require().map(|()| 0)?);
    cuCtxSynchronize() => stream::synchronize(0);

    cuStreamCreate(out: *mut usize, flags: u32) => put(out, stream::create(flags)?);
    cuStreamCreateWithPriority(out: *mut usize, flags: u32, _priority: i32) => put(out, stream::create(flags)?);
    cuStreamDestroy_v2(handle: usize) => stream::destroy(handle);
    cuStreamSynchronize(handle: usize) => stream::synchronize(handle);
    cuStreamQuery(handle: usize) => stream::check(handle);
    cuStreamIsCapturing(handle: usize, status: *mut u32) => put(status, stream::check(handle).map(|()| 0)?);
    cuStreamWaitEvent(handle: usize, event: usize, _flags: u32) => stream::check(handle).and(stream::check_event(event));
    cuEventCreate(out: *mut usize, flags: u32) => put(out, stream::create_event(flags)?);
    cuEventDestroy_v2(event: usize) => stream::destroy_event(event);
    cuEventRecord(event: usize, handle: usize) => stream::check(handle).and(stream::check_event(event));
    cuEventQuery(event: usize) => stream::check_event(event);
    cuEventSynchronize(event: usize) => stream::synchronize_event(event);
    cuEventElapsedTime(_time: *mut f32, _start: usize, _end: usize) => stream::refuse_timing();
    cuEventElapsedTime_v2(_time: *mut f32, _start: usize, _end: usize) => stream::refuse_timing();

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize) =>
        put(free, memory::free_bytes()?).and(put(total, device::total_memory(0)?));
    cuMemAlloc_v2(out: *mut u64, size: usize) => put(out, memory::allocate(size, 0)?);
    cuMemAllocAsync(out: *mut u64, size: usize, on: usize) => put(out, memory::allocate(size, on)?);
    cuMemAllocFromPoolAsync(out: *mut u64, size: usize, handle: usize, on: usize) =>
        put(out, pool::check(handle).and_then(|()| memory::allocate(size, on))?);
    cuMemFree_v2(address: u64) => memory::free(address, 0).and_then(|()| stream::synchronize(0));
    cuMemFreeAsync(address: u64, on: usize) => memory::free(address, on);
    cuMemAllocHost_v2(out: *mut usize, size: usize) => put(out, memory::allocate_pinned(size)?);
    cuMemHostAlloc(out: *mut usize, size: usize, _flags: u32) => put(out, memory::allocate_pinned(size)?);
    cuMemFreeHost(address: usize) => memory::free_pinned(address);
    cuMemcpyHtoD_v2(to: u64, from: *const u8, size: usize) =>
        memory::upload(to, from, size, 0).map(|()| count_blocking_copy());
    cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, size: usize, on: usize) => memory::upload(to, from, size, on);
    cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: usize) => memory::download(to, from, size, None);
    cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, on: usize) => memory::download(to, from, size, Some(on));
    cuMemcpyDtoD_v2(to: u64, from: u64, size: usize) => memory::copy(to, from, size, 0);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, on: usize) => memory::copy(to, from, size, on);
    cuMemsetD8_v2(to: u64, value: u8, count: usize) => memory::fill(to, [value], count, 0);
    cuMemsetD16_v2(to: u64, value: u16, count: usize) => memory::fill(to, value.to_le_bytes(), count, 0);
    cuMemsetD32_v2(to: u64, value: u32, count: usize) => memory::fill(to, value.to_le_bytes(), count, 0);
    cuMemsetD8Async(to: u64, value: u8, count: usize, on: usize) => memory::fill(to, [value], count, on);
    cuMemsetD16Async(to: u64, value: u16, count: usize, on: usize) => memory::fill(to, value.to_le_bytes(), count, on);
    cuMemsetD32Async(to: u64, value: u32, count: usize, on: usize) => memory::fill(to, value.to_le_bytes(), count, on);

    cuDeviceGetDefaultMemPool(out: *mut usize, dev: i32) => put(out, pool::of_device(dev)?);
    cuDeviceGetMemPool(out: *mut usize, dev: i32) => put(out, pool::of_device(dev)?);
    cuMemPoolSetAttribute(handle: usize, attribute: u32, value: *const u8) => pool::set(handle, attribute, value);
    cuMemPoolGetAttribute(handle: usize, attribute: u32, value: *mut u8) => pool::get(handle, attribute, value);
    cuMemPoolTrimTo(handle: usize, _keep: usize) => pool::check(handle);

    cuModuleLoadData(out: *mut usize, image: *const c_char) => put(out, module::load(text(image)?)?);
    cuModuleUnload(handle: usize) => module::unload(handle);
    cuModuleGetFunction(out: *mut usize, handle: usize, name: *const c_char) =>
        put(out, module::function(handle, text(name)?)?);
    cuModuleGetGlobal_v2(address: *mut u64, size: *mut usize, handle: usize, name: *const c_char) =>
        module::variable(handle, text(name)?).and_then(|found| put_optional(address, found.0).and(put_optional(size, found.1)));
    cuFuncGetAttribute(value: *mut i32, attribute: u32, function: usize) =>
        put(value, module::attribute(function, attribute)?);
    cuFuncSetAttribute(function: usize, attribute: u32, value: i32) => module::set_attribute(function, attribute, value);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: usize, threads: i32, shared: usize) =>
        put(blocks, module::occupancy(function, threads, shared)?);
    cuLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared: u32, on: usize, params: *const *const u8, extra: usize
    ) => {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        module::launch(function, Shape { grid, block, dynamic_shared: shared as usize }, on, params, extra)
    };
}
