#!/bin/sh
# Makes a lab's own certificate authority, and one certificate for Redis, MinIO and Flower.
#   deploy/make-certificates.sh DIRECTORY NAME_OR_ADDRESS...
# Give every name and address by which clients connect to the server. It needs OpenSSL 3.
set -eu
[ $# -ge 2 ] || { echo "Usage: $0 DIRECTORY NAME_OR_ADDRESS..." >&2; exit 2; }
directory=$1
shift

# Inside Docker's network the servers go by their services' names.
names=DNS:localhost,IP:127.0.0.1,DNS:redis,DNS:minio
for name; do
    case $name in
        *:*) names=$names,IP:$name ;;
        *[!0-9.]*) names=$names,DNS:$name ;;
        *) names=$names,IP:$name ;;
    esac
done

umask 077
mkdir -p "$directory"
cd "$directory"
issue() {
    openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -addext subjectKeyIdentifier=hash "$@"
}
# An authority that exists is kept, so that a renewal needs no new copy on other machines.
[ -e ca.key ] || issue -subj "/CN=Paraph lab" -days 3650 -keyout ca.key -out ca.crt \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
issue -subj /CN=Paraph -days 825 -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt \
    -addext "subjectAltName=$names" -addext extendedKeyUsage=serverAuth -addext authorityKeyIdentifier=keyid
chmod 644 ca.crt server.crt
