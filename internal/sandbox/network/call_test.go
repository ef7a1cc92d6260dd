package network

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The destination that is checked is the one that the kernel reads in the same bytes.
func FuzzAddress(f *testing.F) {
	f.Add([]byte(internetAddress(unix.AF_INET, netip.MustParseAddrPort(listed))))
	f.Add([]byte(internetAddress(unix.AF_INET6, netip.MustParseAddrPort(listed))))
	f.Add([]byte(unixAddress("/run/a.sock")))
	f.Fuzz(func(t *testing.T, data []byte) {
		a := address(append(data, 0, 0))
		to, ok := a.internet()
		if !ok {
			return
		}
		again, start, end := internetAddress(a.family(), to), 4, 8
		if a.family() == unix.AF_INET6 {
			start, end = 8, 24
		}
		require.Equal(t, a[:4], again[:4])
		require.Equal(t, a[start:end], again[start:end])
		require.False(t, to.Addr().Is4In6())
	})
}
