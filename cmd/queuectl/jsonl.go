package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/queue/queue"
)

// maxLine fits the largest payload and its options.
const maxLine = 16<<20 + 64<<10

// entry is a job and where it was read.
type entry struct {
	job        queue.Payload
	line, size int
}

// readJobs yields the jobs of JSON Lines text. It ends after an error.
func readJobs(r io.Reader) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		// Not a Scanner, which searches a long line from its start after every read.
		lines := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxLine)
		for n, last := 1, false; !last; n++ {
			text, err := lines.ReadSlice('\n')
			last = errors.Is(err, io.EOF)
			e := entry{line: n, size: len(text)}
			switch {
			case errors.Is(err, bufio.ErrBufferFull):
				err = errors.New("it is over 16 MiB, the limit for a payload; each job needs a line of its own")
			case err != nil && !last:
			case len(bytes.TrimSpace(text)) == 0:
				continue
			case bytes.ContainsRune(text, utf8.RuneError): // an invalid byte, or what UTF-16's decoder puts for one
				err = errors.New(`it holds invalid UTF-8, or U+FFFD, the mark of damaged text; save the file as UTF-8 (or write \ufffd if you mean it)`)
			case bytes.IndexByte(text, 0) >= 0:
				err = errors.New("it holds NUL, as UTF-16 without a byte-order mark does; save the file as UTF-8")
			default:
				e.job, err = parseJob(text)
			}
			if err != nil {
				yield(e, lineError(n, err))
				return
			}
			if !yield(e, nil) {
				return
			}
		}
	}
}

func lineError(line int, err error) error {
	code := exitUsage
	if errors.Is(err, queue.ErrNotFound) || errors.Is(err, queue.ErrWrongState) { // the line is well formed, but names an unfit job
		code = codeOf(err)
	}
	return fail(code, "nothing was inserted: line %d: %w", line, err)
}
