package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
)

// confirm asks a question, and takes anything but a yes for a no.
func (a *app) confirm(ctx context.Context, question string) bool {
	fmt.Fprint(a.stderr, question, " [y/N] ")
	answer, err := bufio.NewReader(interruptible(ctx, a.stdin)).ReadString('\n')
	if err != nil {
		fmt.Fprintln(a.stderr)
		return false
	}
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
}

// interruptible makes reads end when ctx does, so that Ctrl-C works at a prompt or on an idle pipe.
func interruptible(ctx context.Context, source io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() { // nobody waits for it, since a read of a terminal cannot be interrupted
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
	}()
	return r
}
