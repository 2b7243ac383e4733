# scripts/package defines the macros that begin with fims_.
Name: fims-uring
Version: %{fims_version}
Release: 1
Summary: Message broker for fims, on io_uring
License: MIT OR Apache-2.0
Requires: glibc >= 2.17, libstdc++
Requires(post): shadow-utils, /sbin/ldconfig
# It must not claim to provide the original's libfims.so.
AutoReqProv: no
Provides: libfims_c.so.1()(64bit)

# CentOS 7 reads no zstd, and the files are ready as they are.
%define _binary_payload w6.gzdio
%define _build_id_links none
%define __os_install_post %{nil}

%description
An independent, wire-compatible server for the fims message bus, with its
tools, libraries for C, C++, Go and Node and a gateway for WebSocket peers.

%install
cp -a "%{fims_root}/." "%{buildroot}"

%post
%include %{fims_packaging}/after-install.sh

%preun
[ "$1" = 0 ] || exit 0
%include %{fims_packaging}/before-removal.sh

%postun -p /sbin/ldconfig

%files
%defattr(-,root,root)
%config(noreplace) /etc/default/fims
/usr/bin/*
/usr/include/*
/usr/lib/fims-uring
/usr/lib/sysctl.d/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib64/*
/usr/share/bash-completion/completions/*
/usr/share/doc/fims-uring
/usr/share/fims-uring
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/pkgconfig/*
/usr/share/zsh/site-functions/*
