package launch

import (
	"context"
	"io"
	"os/exec"
	"reflect"
)

// This file reads what an exec.Cmd keeps to itself. os/exec can't start a plugin for us: it would reap the process only
// in Wait, and it ruins a Cmd whose file is busy. The fields date from Go 1.20, and launcher's tests cover each.

// ContextOf returns the context of exec.CommandContext, or nil.
func ContextOf(cmd *exec.Cmd) context.Context { return field[context.Context](cmd, "ctx") }

// PipesOf returns the ends of the pipes that cmd.StdinPipe, StdoutPipe and StderrPipe have made. os/exec closes the
// child's ends in Start, and the parent's in Wait.
func PipesOf(cmd *exec.Cmd) (childEnds, parentEnds []io.Closer) {
	return field[[]io.Closer](cmd, "childIOFiles"), field[[]io.Closer](cmd, "parentIOPipes")
}

// KillsOnCancel reports whether cmd.Cancel is still the function that exec.CommandContext has set.
func KillsOnCancel(cmd *exec.Cmd) bool {
	usual := exec.CommandContext(context.Background(), "/").Cancel
	return reflect.ValueOf(cmd.Cancel).Pointer() == reflect.ValueOf(usual).Pointer()
}

func field[T any](cmd *exec.Cmd, name string) (value T) {
	if f := reflect.ValueOf(cmd).Elem().FieldByName(name); f.IsValid() && f.Type() == reflect.TypeFor[T]() {
		value = *(*T)(f.Addr().UnsafePointer())
	}
	return value
}
