package paths

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestContainsGoesByWholeNames(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/a", "/a"}: true, {"/a", "/a/b"}: true, {"/a/", "/a/b"}: true, {"/", "/a"}: true, {"/", "/"}: true,
		{"/a", "/ab"}: false, {"/a/b", "/a"}: false, {"", "/a"}: false, {"/", ""}: false, {"/", "a"}: false,
	} {
		assert.Equal(t, want, Contains(pair[0], pair[1]), pair)
	}
}

func TestARulesRelativePathsStartAtTheDirectory(t *testing.T) {
	for path, want := range map[string]bool{
		"/w/p/out/x": true, "/w/shared": true, "/data/x": true, "/w/p": false, "/out": false, "/w/p/data": false,
	} {
		assert.Equal(t, want, Covers([]string{"out", "../shared", "/data"}, "/w/p", path), path)
	}
	assert.Equal(t, "out", InDir("", "out"))
}

func TestAbbreviate(t *testing.T) {
	for path, want := range map[string]string{"/home/u": "~", "/home/u/.aws": "~/.aws", "/home/user": "/home/user"} {
		assert.Equal(t, want, Abbreviate(path, "/home/u", "~"))
	}
	assert.Equal(t, "/etc", Abbreviate("/etc", "/", "~"))
}
