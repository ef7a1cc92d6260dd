package paths

import (
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// RealPath returns the absolute path of a file, free of links.
func RealPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = wd + "/" + path // not Join, which would misread "link/.."
	}
	return filepath.EvalSymlinks(path)
}

// SameFile reports whether two paths lead to one file.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// From returns the name of path for a process outside dir. It does not clean the
// result, which would misread "link/..".
func From(dir, path string) string {
	if dir == "" || filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// OpenRegular opens a file to read. It neither opens a device nor waits for a named
// pipe, which a plugin could have put in the file's place.
func OpenRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// ReadRegular is os.ReadFile by way of OpenRegular.
func ReadRegular(path string) ([]byte, error) { return ReadStart(path, math.MaxInt64) }

// ReadStart is ReadRegular for at most limit bytes.
func ReadStart(path string, limit int64) ([]byte, error) {
	file, err := OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, limit))
}
