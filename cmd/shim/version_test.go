package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGosVersionsBecomeThePackages(t *testing.T) {
	const stamp = "20260131120000-0123456789ab"
	for module, want := range map[string]string{
		"":                             "0.1.0~devel",
		"(devel)":                      "0.1.0~devel",
		"v1.2.3":                       "1.2.3",
		"v1.2.3+dirty":                 "1.2.3",
		"v1.2.3-rc-1":                  "1.2.3~rc.1",
		"v0.0.0-" + stamp:              "0.1.0~20260131120000.g0123456",
		"v1.2.10-0." + stamp:           "1.2.9+20260131120000.g0123456",
		"v1.2.3-rc.1.0." + stamp:       "1.2.3~rc.1+20260131120000.g0123456",
		"v1.2.1-0." + stamp + "+dirty": "1.2.0+20260131120000.g0123456",
	} {
		assert.Equal(t, want, fromModule(module, "0.1.0~"), module)
	}
	assert.Equal(t, "9.9.9", fromModule("v1.2.3", "9.9.9"), "a source tarball in a packager's repository")
}
