# deploy/package has made the tree, and its files are taken as they are.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

Name: wikigate
Version: %{package_version}
Release: 1
Summary: A gateway that serves a cluster's nodes and jobs to Moab, Maui, curl and dashboards
License: MIT
Recommends: pmix
Requires(post): /usr/sbin/useradd

%description
The gateway, its commands and its node agent. No service is enabled by installing it.

%install
cp -a %{tree}/. %{buildroot}

%post -f %{_sourcedir}/postinst

%preun -f %{_sourcedir}/prerm

%files
%dir /etc/wikigate
%config(noreplace) /etc/wikigate/*
/usr/bin/wikigate
/usr/include/wikigate_rank.h
/usr/lib/libwikigate_rank.so
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/doc/wikigate
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/wikigate
/usr/share/zsh/site-functions/*
