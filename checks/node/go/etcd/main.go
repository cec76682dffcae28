// Command etcd is the etcd server at the version that go.mod pins. conda-forge stops at 3.4.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() {
	etcdmain.Main(os.Args)
}
