#!/bin/sh
# Writes tls.crt and tls.key for HOST into FOLDER, under the ca.crt and ca.key there, which it makes if need be.
set -eu
[ $# -eq 2 ] || { echo "usage: $0 FOLDER HOST    (HOST is RELEASE.NAMESPACE.svc)" >&2; exit 2; }
host=$2
umask 077
mkdir -p "$1"
cd "$1"

new() {
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@"
}

[ -e ca.crt ] || new -keyout ca.key -out ca.crt -days 3650 -subj "/CN=hookop CA" \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign

# Under other names first, so that a failure leaves the last pair whole.
new -keyout new.key -out new.crt -days 365 -subj /CN=hookop -CA ca.crt -CAkey ca.key \
    -addext "subjectAltName=DNS:$host" -addext extendedKeyUsage=serverAuth,clientAuth
mv new.key tls.key
mv new.crt tls.crt
