//go:build !amd64 && !arm64

package intercept

import "errors"

// Supported refuses on these architectures, so nothing below is ever called.
const (
	supported = false
	sysMmap   = 0
)

type registers struct{}

func readRegisters(int) (registers, error)              { return registers{}, errors.ErrUnsupported }
func (*registers) number() uint64                       { return 0 }
func (*registers) result() uint64                       { return 0 }
func (*registers) instruction() uint64                  { return 0 }
func (*registers) stack() uint64                        { return 0 }
func (*registers) argument(int) uint64                  { return 0 }
func (*registers) replace(int, uint64, ...uint64) error { return errors.ErrUnsupported }
func (*registers) again(int, uint64, ...uint64) error   { return errors.ErrUnsupported }
