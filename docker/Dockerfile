# In the project's root, on arm64 or x86-64: docker build -f docker/Dockerfile -t thorring .
# CUDA 13.0 is the oldest release that supports Thor, so it runs on every JetPack 7.
ARG CUDA=13.0.3

FROM docker.io/nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
WORKDIR /src
COPY docker/apt.bash docker/install-dependencies docker/install-nvidia docker/
RUN docker/install-dependencies build package
COPY . .
RUN cmake -S . -B build -DCMAKE_CUDA_COMPILER=/usr/local/cuda/bin/nvcc \
    && cmake --build build -j "$(nproc)" \
    && cpack --config build/CPackConfig.cmake -B build \
    && mkdir /out && cp build/*.deb docker/apt.bash docker/install-* /out

FROM docker.io/nvidia/cuda:${CUDA}-runtime-ubuntu24.04
COPY --from=build /out /tmp/setup
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        /tmp/setup/*.deb gnuplot-nox iproute2 openssh-client \
    && /tmp/setup/install-dependencies nccl \
    && rm -rf /tmp/setup /var/lib/apt/lists/*
COPY docker/ssh-to-container /usr/local/bin/
# NCCL needs NVML, which the `utility` capability provides.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["thorring"]
CMD ["run"]
