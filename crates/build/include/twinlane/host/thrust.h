// The parts of Thrust that launchers mention. A call of an algorithm that Twinlane lacks is an error, if it is compiled.
#pragma once

#include <numeric>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include <twinlane/host/runtime.h>

namespace thrust {

struct system_error : std::runtime_error { using runtime_error::runtime_error; };

inline void __check(cudaError_t error) {
    if (error) throw system_error(cudaGetErrorString(error));
}

template <class T> struct device_ptr;

// An element in device memory. Each read or write is a copy.
template <class T> struct device_reference {
    T* address;
    device_ptr<T> operator&() const { return device_ptr<T>(address); }
    operator std::remove_const_t<T>() const {
        std::remove_const_t<T> value;
        __check(cudaMemcpy(&value, address, sizeof(T), cudaMemcpyDeviceToHost));
        return value;
    }
    const device_reference& operator=(const T& value) const {
        __check(cudaMemcpy(address, &value, sizeof(T), cudaMemcpyHostToDevice));
        return *this;
    }
    const device_reference& operator=(const device_reference& other) const { return *this = T(other); }
};

template <class T> struct device_ptr {
    T* address;
    explicit device_ptr(T* address = nullptr) : address(address) {}
    T* get() const { return address; }
    device_ptr operator+(ptrdiff_t count) const { return device_ptr(address + count); }
    device_ptr operator-(ptrdiff_t count) const { return device_ptr(address - count); }
    ptrdiff_t operator-(device_ptr other) const { return address - other.address; }
    device_reference<T> operator*() const { return {address}; }
    device_reference<T> operator[](ptrdiff_t index) const { return {address + index}; }
};
template <class T> device_ptr<T> device_pointer_cast(T* address) { return device_ptr<T>(address); }
template <class T> T* raw_pointer_cast(device_ptr<T> pointer) { return pointer.get(); }
template <class T> T* raw_pointer_cast(T* address) { return address; }

template <class T> struct counting_iterator {
    T first;
    explicit counting_iterator(T first) : first(first) {}
};
template <class Function, class Iterator> struct transform_iterator {
    Iterator input;
    Function function;
    transform_iterator(Iterator input, Function function) : input(input), function(function) {}
};
template <class T> counting_iterator<T> make_counting_iterator(T first) { return counting_iterator<T>(first); }
template <class Iterator, class Function>
transform_iterator<Function, Iterator> make_transform_iterator(Iterator input, Function function) { return {input, function}; }

struct __policy {
    cudaStream_t stream = nullptr;
    __policy on(cudaStream_t stream) const { return {stream}; }
};
constexpr __policy device{};
namespace cuda {
constexpr __policy par{};
}

// Runs `scan` on a copy of the range on the host. Thrust's own algorithms wait for their stream too.
template <class Sum, class Input, class Output, class Scan>
device_ptr<Output> __scan(__policy policy, device_ptr<Input> first, device_ptr<Input> last, device_ptr<Output> dst, Scan scan) {
    std::vector<std::remove_const_t<Input>> input(last - first);
    __check(cudaMemcpyAsync(input.data(), first.get(), input.size() * sizeof(Input), cudaMemcpyDeviceToHost, policy.stream));
    __check(cudaStreamSynchronize(policy.stream));
    std::vector<Sum> sums(input.begin(), input.end());
    scan(sums);
    const std::vector<Output> output(sums.begin(), sums.end());
    __check(cudaMemcpyAsync(dst.get(), output.data(), output.size() * sizeof(Output), cudaMemcpyHostToDevice, policy.stream));
    __check(cudaStreamSynchronize(policy.stream));
    return dst + output.size();
}

template <class Input, class Output>
device_ptr<Output> inclusive_scan(__policy policy, device_ptr<Input> first, device_ptr<Input> last, device_ptr<Output> dst) {
    const auto scan = [](auto& sums) { std::partial_sum(sums.begin(), sums.end(), sums.begin()); };
    return __scan<std::remove_const_t<Input>>(policy, first, last, dst, scan);
}
template <class Input, class Output, class Sum = std::remove_const_t<Input>>
device_ptr<Output> exclusive_scan(__policy policy, device_ptr<Input> first, device_ptr<Input> last, device_ptr<Output> dst, Sum start = Sum()) {
    const auto scan = [&](auto& sums) { std::exclusive_scan(sums.begin(), sums.end(), sums.begin(), start); };
    return __scan<Sum>(policy, first, last, dst, scan);
}
template <class Input, class Output> device_ptr<Output> inclusive_scan(device_ptr<Input> first, device_ptr<Input> last, device_ptr<Output> dst) {
    return thrust::inclusive_scan(device, first, last, dst);
}
template <class Input, class Output, class Sum = std::remove_const_t<Input>>
device_ptr<Output> exclusive_scan(device_ptr<Input> first, device_ptr<Input> last, device_ptr<Output> dst, Sum start = Sum()) {
    return thrust::exclusive_scan(device, first, last, dst, start);
}

// A scan with an operator would have to call device code on the host.
__TL_LACKS("Thrust") void exclusive_scan(...);
__TL_LACKS("Thrust") void inclusive_scan(...);
__TL_LACKS("Thrust") void sort(...);
__TL_LACKS("Thrust") void sort_by_key(...);

}  // namespace thrust
