package proc

import (
	"encoding/binary"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// page returns a page of this process, and the address of its end. What follows can't be read.
func page(t *testing.T) (data []byte, end uint64) {
	size := os.Getpagesize()
	all, err := unix.Mmap(-1, 0, 2*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Munmap(all) })
	require.NoError(t, unix.Mprotect(all[size:], unix.PROT_NONE))
	return all[:size], uint64(uintptr(unsafe.Pointer(&all[size])))
}

func TestReadingStopsWhereMemoryDoes(t *testing.T) {
	data, end := page(t)
	copy(data[len(data)-4:], "abc\x00")
	m := MemoryOf(os.Getpid())
	require.Equal(t, "abc", m.Text(end-4))
	require.NoError(t, m.Err)

	binary.NativeEndian.PutUint64(data[len(data)-WordSize:], 1) // a list with no end
	m = MemoryOf(os.Getpid())
	require.Len(t, m.Pointers(end-WordSize), 1)
	require.ErrorIs(t, m.Err, unix.EFAULT)
}

func TestWhatIsWrittenReadsBack(t *testing.T) {
	_, end := page(t)
	require.NoError(t, WriteMemory(os.Getpid(), end-3, []byte("new")))
	require.Equal(t, "new\x00", string(MemoryOf(os.Getpid()).Fill(make([]byte, 4), end-3)))
	require.Error(t, WriteMemory(os.Getpid(), end-1, []byte("too long")))
}

func TestAWildPointerIsAnError(t *testing.T) {
	for _, at := range []uint64{0, ^uint64(0)} {
		m := MemoryOf(os.Getpid())
		require.Empty(t, m.Text(at))
		require.Error(t, m.Err, at)
	}
}
