package wire

import (
	"encoding/hex"
	"hash/fnv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Build identifies the running program's build, in 16 hex digits.
//
// It hashes the first page of the program as the kernel has mapped it, from the program headers on. The linker puts its
// build ID there. That needs no /proc, and still holds when an upgrade has replaced the file.
var Build = sync.OnceValue(func() string {
	const programHeaders, pageSize = 3, 4096 // the first is AT_PHDR
	hash := fnv.New64a()
	vector, _ := unix.Auxv()
	for _, entry := range vector {
		if address := entry[1]; entry[0] == programHeaders {
			start := *(**byte)(unsafe.Pointer(&address))
			_, _ = hash.Write(unsafe.Slice(start, pageSize-address%pageSize))
		}
	}
	return hex.EncodeToString(hash.Sum(nil))
})
