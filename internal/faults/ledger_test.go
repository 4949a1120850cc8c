//go:build faults

package faults

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"
)

// What an event can report.
const (
	started   = "start"     // a handler began
	ended     = "end"       // it is about to return
	settled   = "settled"   // its transaction has been committed or rolled back
	healthy   = "healthy"   // Pool.Health became nil
	unhealthy = "unhealthy" // or an error
	returned  = "returned"  // Pool.Run did

	stepCalled   = "step called"   // a step's function began
	stepReturned = "step returned" // Step or StepTx returned a value, new or stored
)

// event is one line of a ledger. Times are Unix microseconds; workers and servers
// share the machine's clock.
type event struct {
	What    string `json:"w"`
	At      int64  `json:"t"`
	Job     int64  `json:"j,omitzero"`
	Attempt int    `json:"a,omitzero"`
	Claimed int64  `json:"c,omitzero"` // by the database's record
	Batch   int64  `json:"b,omitzero"`
	Cause   string `json:"cause,omitzero"` // of the handler's context, if that had ended
	Step    string `json:"s,omitzero"`
	Value   string `json:"v,omitzero"` // of the step
	Err     string `json:"err,omitzero"`
}

// run names one run of a job, as its attempt number cannot: that may be given back.
type run struct{ job, claimed int64 }

func (e event) run() run { return run{e.Job, e.Claimed} }

func (e event) time() time.Time { return time.UnixMicro(e.At) }

// ledger is the file of one worker's events. Each is written before the worker
// goes on, so a kill loses none.
type ledger struct{ file *os.File }

func (l ledger) write(e event, err error) {
	if e.At = time.Now().UnixMicro(); err != nil {
		e.Err = err.Error()
	}
	line, _ := json.Marshal(e) // strings and numbers cannot fail
	if _, err := l.file.Write(append(line, '\n')); err != nil {
		panic(err)
	}
}

// readLedger passes over a last line that is still being written, or was cut by a kill.
func readLedger(path string, visit func(event)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		var e event
		if err == nil {
			err = json.Unmarshal(line, &e)
		}
		if err != nil {
			return err
		}
		visit(e)
	}
}
