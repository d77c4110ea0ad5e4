#!/bin/sh
# compiler.sh HEADER COMPILER ARGUMENT...
# A launcher, as ccache is. It has the files of nodes begin with a precompiled header.
header=$1
shift
case "$*" in
*" -c "*/nodes.cpp\ * | *" -c "*/nodes_[0-9]*.cpp\ *) exec "$@" -include "$header" ;;
*) exec "$@" ;;
esac
