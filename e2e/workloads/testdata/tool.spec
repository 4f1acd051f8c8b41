%global __os_install_post %{nil}

Name: %{name}
Version: %{version}
Release: 1
Summary: A program with a file capability
License: MIT
BuildArch: noarch
AutoReqProv: no

%description
A program with a file capability, as shadow-utils and iputils have.

%install
mkdir -p %{buildroot}/opt/%{name}
printf '#!/bin/sh\necho %{name} %{version}\n' >%{buildroot}/opt/%{name}/tool

%files
%attr(755, root, root) %caps(cap_net_bind_service=ep) /opt/%{name}/tool
