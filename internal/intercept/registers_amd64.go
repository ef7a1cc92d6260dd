package intercept

func (r *registers) number() uint64      { return r.Orig_rax }
func (r *registers) result() uint64      { return r.Rax }
func (r *registers) stack() uint64       { return r.Rsp }
func (r *registers) instruction() uint64 { return r.Rip }

func (r *registers) arguments() [6]*uint64 {
	return [6]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}
}

func (r *registers) setEntering(_ int, number uint64) error {
	r.Orig_rax = number
	return nil
}

// rewind steps back over the two bytes of SYSCALL.
func (r *registers) rewind(number uint64) { r.Rax, r.Rip = number, r.Rip-2 }
