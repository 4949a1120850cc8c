package engine

import (
	"strconv"

	"github.com/queue/queue/internal/model"
)

// makeStorable rewrites an outcome whose text the database's encoding cannot hold.
func makeStorable(o *model.Outcome, cause error) {
	if o.Result != "" {
		o.Verdict, o.Result = model.Fail, ""
		o.Failure = &model.Failure{Message: "the result could not be stored: " + cause.Error()}
	}
	if o.Failure != nil {
		o.Failure = &model.Failure{Message: ascii(o.Failure.Message), Stack: ascii(o.Failure.Stack), MaxBatch: o.Failure.MaxBatch}
	}
}

func ascii(s string) string {
	var out []byte
	for _, r := range s {
		if r < 0x80 {
			out = append(out, byte(r))
		} else {
			out = append(out, "<U+"+strconv.FormatInt(int64(r), 16)+">"...)
		}
	}
	return string(out)
}
