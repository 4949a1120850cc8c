package model

// WaitKind is what a step waits for. It is empty for a step that runs a function.
type WaitKind string

// What Sleep, Await and Join wait for.
const (
	WaitTime   WaitKind = "time"
	WaitSignal WaitKind = "signal"
	WaitJobs   WaitKind = "jobs"
)

// StepRequest stores a finished step, or begins or continues a wait. Durations are in microseconds.
type StepRequest struct {
	Job   int64  `json:"job"`
	Token int64  `json:"token"`
	Name  string `json:"name"`

	Value string `json:"-"` // JSON
	Took  int64  `json:"took"`

	Awaits  WaitKind `json:"awaits,omitzero"`
	Signal  string   `json:"signal,omitzero"`
	Timeout *int64   `json:"timeout,omitzero"`
	Jobs    []int64  `json:"jobs,omitzero"`
}

// StepStatus says whether a StepRequest was carried out.
type StepStatus string

// The statuses.
const (
	StepOK     StepStatus = "ok"
	StepLocked StepStatus = "locked" // someone has the job locked; ask again
	StepLost   StepStatus = "lost"   // the attempt has lost the job
)

// StepReply answers a StepRequest.
type StepReply struct {
	Status  StepStatus `json:"status"`
	Value   *string    `json:"value"`   // of a wait that is over
	Problem string     `json:"problem"` // why a wait cannot begin
}

// StoredStep is a step that an earlier attempt began.
type StoredStep struct {
	Awaits WaitKind `json:"awaits"`
	Value  *string  `json:"value"` // nil until it has finished
}
