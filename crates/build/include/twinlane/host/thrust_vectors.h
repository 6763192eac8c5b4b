// Thrust's vectors, and the functions that copy and fill them. Values come from the host, so no kernel is needed.
#pragma once

#include <algorithm>
#include <vector>

#include <twinlane/host/thrust.h>

namespace thrust {

template <class T> device_ptr<T> __copy_to_device(const T* src, size_t count, device_ptr<T> dst) {
    __check(cudaMemcpy(dst.get(), src, count * sizeof(T), cudaMemcpyDefault));
    return dst + count;
}

// The values of a range of host or device memory.
template <class T, class Iterator> std::vector<T> __values(Iterator first, Iterator last) { return std::vector<T>(first, last); }
template <class T, class Stored> std::vector<T> __values(device_ptr<Stored> first, device_ptr<Stored> last) {
    std::vector<std::remove_const_t<Stored>> stored(last - first);
    __check(cudaMemcpy(stored.data(), first.get(), stored.size() * sizeof(Stored), cudaMemcpyDeviceToHost));
    return std::vector<T>(stored.begin(), stored.end());
}

template <class Input, class Output> Output copy(Input first, Input last, Output dst) { return std::copy(first, last, dst); }
template <class T, class Output> Output copy(device_ptr<T> first, device_ptr<T> last, Output dst) {
    const auto values = __values<std::remove_const_t<T>>(first, last);
    return std::copy(values.begin(), values.end(), dst);
}
template <class Input, class T> device_ptr<T> copy(Input first, Input last, device_ptr<T> dst) {
    const std::vector<T> values = __values<T>(first, last);
    return __copy_to_device(values.data(), values.size(), dst);
}
template <class Stored, class T> device_ptr<T> copy(device_ptr<Stored> first, device_ptr<Stored> last, device_ptr<T> dst) {
    if constexpr (std::is_same_v<const Stored, const T>) {
        return __copy_to_device<T>(first.get(), last - first, dst);
    } else {
        return __copy_to_device(__values<T>(first, last).data(), last - first, dst);
    }
}

template <class T, class Function> void generate(device_ptr<T> first, device_ptr<T> last, Function next) {
    std::vector<T> values(last - first);
    std::generate(values.begin(), values.end(), next);
    __copy_to_device(values.data(), values.size(), first);
}
template <class Iterator, class Function> void generate(Iterator first, Iterator last, Function next) { std::generate(first, last, next); }
template <class Iterator, class T> void fill(Iterator first, Iterator last, const T& value) {
    thrust::generate(first, last, [&] { return value; });
}
template <class Iterator, class T = ptrdiff_t> void sequence(Iterator first, Iterator last, T start = 0, T step = 1) {
    thrust::generate(first, last, [&, index = ptrdiff_t(0)]() mutable { return start + step * index++; });
}

template <class T> class device_vector;

template <class T> struct host_vector : std::vector<T> {
    using std::vector<T>::vector;
    host_vector() = default;
    host_vector(const std::vector<T>& values) : std::vector<T>(values) {}
    template <class Stored> host_vector(device_ptr<Stored> first, device_ptr<Stored> last) : std::vector<T>(__values<T>(first, last)) {}
    template <class Stored> host_vector(const device_vector<Stored>& values) : host_vector(values.begin(), values.end()) {}
};

template <class T> class device_vector {
    T* address = nullptr;
    size_t length = 0;

    struct uninitialized {};
    device_vector(size_t length, uninitialized) : length(length) { __check(cudaMalloc(&address, length * sizeof(T))); }

    template <class Iterator> device_vector& assign(Iterator first, Iterator last) {
        if (size_t(last - first) > length) return *this = device_vector(first, last);
        length = last - first;
        thrust::copy(first, last, begin());
        return *this;
    }

  public:
    typedef T value_type;
    typedef size_t size_type;

    device_vector() = default;
    explicit device_vector(size_t length, const T& value = T()) : device_vector(length, uninitialized()) { thrust::fill(begin(), end(), value); }
    template <class Iterator, class = decltype(*std::declval<Iterator>())>
    device_vector(Iterator first, Iterator last) : device_vector(last - first, uninitialized()) { thrust::copy(first, last, begin()); }
    template <class Stored> device_vector(const std::vector<Stored>& values) : device_vector(values.begin(), values.end()) {}
    device_vector(std::initializer_list<T> values) : device_vector(values.begin(), values.end()) {}
    device_vector(const device_vector& other) : device_vector(other.begin(), other.end()) {}
    device_vector(device_vector&& other) noexcept { swap(other); }
    ~device_vector() {
        if (address) cudaFree(address);
    }

    // Values that fit keep the memory, since the program may hold a pointer to it.
    device_vector& operator=(const device_vector& other) { return this == &other ? *this : assign(other.begin(), other.end()); }
    template <class Stored> device_vector& operator=(const std::vector<Stored>& values) { return assign(values.begin(), values.end()); }
    device_vector& operator=(device_vector&& other) noexcept { return swap(other), *this; }

    void swap(device_vector& other) noexcept {
        std::swap(address, other.address);
        std::swap(length, other.length);
    }
    void resize(size_t new_length, const T& value = T()) {
        if (new_length > length) {
            device_vector larger(new_length, value);
            thrust::copy(begin(), end(), larger.begin());
            swap(larger);
        }
        length = new_length;
    }
    void clear() { length = 0; }

    size_t size() const { return length; }
    bool empty() const { return length == 0; }
    device_ptr<T> data() const { return device_ptr<T>(address); }
    device_ptr<T> begin() const { return data(); }
    device_ptr<T> end() const { return data() + length; }
    device_reference<T> operator[](size_t index) const { return data()[index]; }
    device_reference<T> front() const { return *begin(); }
    device_reference<T> back() const { return *(end() - 1); }
};

}  // namespace thrust
