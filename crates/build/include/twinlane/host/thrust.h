// The parts of Thrust that launchers mention. Twinlane lacks Thrust's algorithms, so a call that is compiled is an error.
#pragma once

#include <stdexcept>
#include <type_traits>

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
    __policy on(cudaStream_t) const { return {}; }
};
constexpr __policy device{};
namespace cuda {
constexpr __policy par{};
}

__TL_LACKS("Thrust") void exclusive_scan(...);
__TL_LACKS("Thrust") void inclusive_scan(...);
__TL_LACKS("Thrust") void sort(...);
__TL_LACKS("Thrust") void sort_by_key(...);

}  // namespace thrust
