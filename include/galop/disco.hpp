// A tvm::runtime::Session on Galop's workers, for C++17 engines that were written for TVM's Disco.
//
// It is all in this header, so that it is compiled against the same TVM as the engine.
// docs/disco.md says how it differs from TVM's own sessions.
#ifndef GALOP_DISCO_HPP
#define GALOP_DISCO_HPP

// First, since tvm-ffi's DLPack header is newer than most systems'.
#include <tvm/ffi/cast.h>
#include <tvm/runtime/disco/session.h>

#include <galop/galop.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace galop::disco {
namespace detail {

namespace ffi = tvm::ffi;
using tvm::runtime::DRef;
using tvm::runtime::Tensor;

inline void check(galop_status_t status) {
  if (status != GALOP_OK)
    TVM_FFI_THROW(RuntimeError) << galop_error_message();
}

template <typename T> using Handle = std::unique_ptr<T, void (*)(void *)>;

template <typename T> Handle<T> own(T *object = nullptr) {
  return {object, galop_release};
}

// Galop's values have the layout of TVM's.
template <typename To, typename From> To same_bits(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline galop_value_t lend(ffi::AnyView value) {
  return same_bits<galop_value_t>(value.CopyToTVMFFIAny());
}

inline ffi::Any adopt(galop_value_t value) {
  ffi::Any any = ffi::AnyView::CopyFromTVMFFIAny(same_bits<TVMFFIAny>(value));
  galop_value_clear(&value);
  return any;
}

// Functions and modules differ between the two sides, and the TVM plug-in converts them.
class Converter {
public:
  explicit Converter(const char *name) {
    galop_module_t *plugin;
    galop_function_t *function;
    check(galop_plugin_load("tvm", &plugin));
    check(galop_module_function(own(plugin).get(), name, &function));
    function_ = own(function);
  }

  ffi::Any operator()(ffi::AnyView value) const {
    galop_value_t argument = lend(value), result;
    check(galop_function_call(function_.get(), &argument, 1, &result));
    return adopt(result);
  }

private:
  Handle<galop_function_t> function_ = own<galop_function_t>();
};

class SessionObj final : public tvm::runtime::SessionObj {
public:
  explicit SessionObj(const galop_session_options_t &options)
      : options_(options), worker_path_(options.worker_path ? options.worker_path : "") {
    if (options.workers < 1 || options.groups < 1 || options.workers % options.groups)
      TVM_FFI_THROW(ValueError) << "cannot divide " << options.workers << " workers into "
                                << options.groups << " groups";
    options_.worker_path = options.worker_path ? worker_path_.c_str() : nullptr;
    to_tvm_(nullptr); // which opens the plug-in's side of TVM, or says why it cannot
  }

  explicit SessionObj(galop_session_t *session)
      : session_(own(static_cast<galop_session_t *>(galop_retain(session)))) {
    options_.workers = galop_session_workers(session);
  }

  int64_t GetNumWorkers() final { return options_.workers; }

  void InitCCL(ffi::String ccl, ffi::Shape device_ids) final {
    if (ccl != "nccl")
      TVM_FFI_THROW(ValueError) << "Galop stands in for the library 'nccl', and not for " << ccl;
    if (static_cast<int64_t>(device_ids.size()) < GetNumWorkers())
      TVM_FFI_THROW(ValueError) << device_ids.size() << " devices are too few for "
                                << GetNumWorkers() << " workers";
    int gpus = 0;
    if (galop_device_count(kDLCUDA, &gpus) != GALOP_OK || gpus == 0)
      return;
    std::vector<int> ids(device_ids.begin(), device_ids.end());
    if (!session_)
      start(kDLCUDA, ids.data());
    DRef devices = CallPacked(GetGlobalFunc("runtime.disco.device"));
    for (int worker = 0; worker < GetNumWorkers(); worker++) {
      auto device = devices->DebugGetFromRemote(worker).cast<DLDevice>();
      if (device.device_type != kDLCUDA || device.device_id != ids[worker])
        TVM_FFI_THROW(RuntimeError) << "the workers have started on other devices, and cannot "
                                       "move: call InitCCL before any function of theirs";
    }
  }

  DRef GetGlobalFunc(const std::string &name) final {
    galop_value_t argument = galop_string(name.c_str());
    return make_dref(call(find("galop.disco.get_global_func").get(), &argument, 1));
  }

  // The first two arguments are room for Disco's own protocol, and the third is the function.
  DRef CallWithPacked(const ffi::PackedArgs &args) final {
    std::vector<galop_value_t> values;
    values.reserve(static_cast<size_t>(args.size()));
    for (int i = 3; i < args.size(); i++) {
      auto dref = args[i].as<DRef>();
      values.push_back(dref ? galop_object(ref_of(*dref)) : lend(args[i]));
    }
    galop_ref_t *function = ref_of(args[2].cast<DRef>());
    return make_dref(call(function, values.data(), static_cast<int32_t>(values.size())));
  }

  void CopyFromWorker0(const Tensor &host_array, const DRef &remote_array) final {
    Tensor target = is_on_host(host_array)
                        ? host_array
                        : Tensor::Empty(host_array.Shape(), host_array->dtype, {kDLCPU, 0});
    SyncWorker(0);
    check(galop_session_read(session(), ref_of(remote_array), 0, target.operator->()));
    if (!is_on_host(host_array))
      target.CopyTo(host_array);
  }

  void CopyToWorker0(const Tensor &host_array, const DRef &remote_array) final {
    write(ref_of(remote_array), 0, host_array);
  }

  void SyncWorker(int worker_id) final { check(galop_session_sync(session(), worker_id)); }

  void Shutdown() final {
    if (session_)
      check(galop_session_close(session_.get()));
  }

  ffi::Any DebugGetFromRemote(int64_t reg_id, int worker_id) final {
    SyncWorker(worker_id);
    return to_tvm_(get(ref_at(reg_id), worker_id));
  }

  // A tensor is copied into the worker's tensor, if it has one.
  void DebugSetRegister(int64_t reg_id, ffi::AnyView value, int worker_id) final {
    galop_ref_t *ref = ref_at(reg_id);
    galop_value_t argument = galop_object(ref);
    if (value.type_index() == ffi::TypeIndex::kTVMFFITensor &&
        get(call(find("galop.disco.is_tensor").get(), &argument, 1).get(), worker_id).cast<bool>())
      write(ref, worker_id, value.cast<Tensor>());
    else
      check(galop_session_set(session(), ref, worker_id, lend(from_tvm_(value))));
  }

  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("galop.disco.Session", SessionObj, tvm::runtime::SessionObj);

private:
  // Galop's workers have their devices from the start, and Disco names those later.
  void start(DLDeviceType device_type, const int *device_ids) {
    galop_session_options_t options = options_;
    galop_session_t *session;
    options.device_type = device_type;
    options.device_ids = device_ids;
    check(galop_session_create(&options, &session));
    session_ = own(session);
  }

  galop_session_t *session() {
    if (!session_)
      start(kDLCPU, nullptr);
    return session_.get();
  }

  Handle<galop_ref_t> find(const char *name) {
    galop_ref_t *function;
    check(galop_session_function(session(), nullptr, name, &function));
    return own(function);
  }

  Handle<galop_ref_t> call(galop_ref_t *function, const galop_value_t *args, int32_t count) {
    galop_ref_t *result;
    check(galop_session_call(session(), function, args, count, &result));
    return own(result);
  }

  ffi::Any get(galop_ref_t *ref, int worker) {
    galop_value_t value;
    check(galop_session_get(session(), ref, worker, &value));
    return adopt(value);
  }

  static bool is_on_host(const Tensor &tensor) { return tensor->device.device_type != kDLCUDA; }

  void write(galop_ref_t *ref, int worker, const Tensor &tensor) {
    Tensor source = is_on_host(tensor) ? tensor : tensor.CopyTo(DLDevice{kDLCPU, 0});
    check(galop_session_write(session(), ref, worker, source.operator->()));
  }

  DRef make_dref(Handle<galop_ref_t> ref) {
    auto dref = ffi::make_object<tvm::runtime::DRefObj>();
    std::lock_guard<std::mutex> lock(mutex_);
    if (free_registers_.empty()) {
      registers_.push_back(own<galop_ref_t>());
      free_registers_.push_back(registers_.size() - 1);
    }
    dref->reg_id = static_cast<int64_t>(free_registers_.back());
    dref->session = ffi::GetRef<tvm::runtime::Session>(this);
    registers_[free_registers_.back()] = std::move(ref);
    free_registers_.pop_back();
    return DRef(std::move(dref));
  }

  galop_ref_t *ref_at(int64_t reg_id) {
    std::lock_guard<std::mutex> lock(mutex_);
    return registers_.at(static_cast<size_t>(reg_id)).get();
  }

  galop_ref_t *ref_of(const DRef &dref) {
    if (dref->session.get() != this)
      TVM_FFI_THROW(ValueError) << "that DRef is of another session";
    return ref_at(dref->reg_id);
  }

  void DeallocReg(int reg_id) final {
    std::unique_lock<std::mutex> lock(mutex_);
    Handle<galop_ref_t> ref = std::move(registers_[static_cast<size_t>(reg_id)]);
    free_registers_.push_back(static_cast<size_t>(reg_id));
    lock.unlock(); // before the release, which may wait for room in the queue
  }

  galop_session_options_t options_{};
  std::string worker_path_;
  Converter to_tvm_{"to_tvm"}, from_tvm_{"from_tvm"};
  Handle<galop_session_t> session_ = own<galop_session_t>();
  std::mutex mutex_; // for the registers, since any thread may drop a DRef
  std::vector<Handle<galop_ref_t>> registers_;
  std::vector<size_t> free_registers_;
};

inline tvm::runtime::Session create(galop_mode_t mode, int workers, int groups, const char *path) {
  galop_session_options_t options{};
  options.struct_size = sizeof options;
  options.workers = workers;
  options.groups = groups;
  options.mode = mode;
  options.worker_path = path;
  options.local_worker0 = mode == GALOP_MODE_PROCESS;
  return tvm::runtime::Session(ffi::make_object<SessionObj>(options));
}

} // namespace detail

// Every worker is a thread of this process. They start at InitCCL, on its GPUs, or else on the CPU
// when they are first needed. A failure is thrown by the next method that waits.
inline tvm::runtime::Session ThreadedSession(int num_workers, int num_groups = 1) {
  return detail::create(GALOP_MODE_THREAD, num_workers, num_groups, nullptr);
}

// The same, but only worker 0 is a thread. The others run `worker_path`, which by default is
// galop-worker. For them to have an engine's own global functions, give a program that has those
// and calls galop_worker_serve.
inline tvm::runtime::Session ProcessSession(int num_workers, int num_groups = 1,
                                            const char *worker_path = nullptr) {
  return detail::create(GALOP_MODE_PROCESS, num_workers, num_groups, worker_path);
}

// On the workers of a session that was made with any options, such as under MPI. It is retained.
inline tvm::runtime::Session SessionOn(galop_session_t *workers) {
  return tvm::runtime::Session(tvm::ffi::make_object<detail::SessionObj>(workers));
}

} // namespace galop::disco

#endif
