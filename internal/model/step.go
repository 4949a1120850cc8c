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

// StepTx is a step that is stored by a transaction of its own.
type StepTx struct {
	Attempt Attempt
	Name    string
	Value   string // JSON
	Owner   int64  // the key of the advisory lock by which the transaction can be found
	LastJob int64  // the highest job id that had been given out when it began
}

// StepStatus says whether a StepRequest was carried out.
type StepStatus string

// The statuses of a request that was not carried out. That of any other is "ok".
const (
	StepLocked StepStatus = "locked" // someone has the job locked; ask again
	StepLost   StepStatus = "lost"   // the attempt has lost the job
)

// StepReply answers a StepRequest.
type StepReply struct {
	Status  StepStatus `json:"status"`
	Value   *string    `json:"value"`   // of a wait that is over
	Problem string     `json:"problem"` // why a wait cannot begin
}

// StoredStep is a step that has been begun.
type StoredStep struct {
	Awaits WaitKind `json:"awaits"`
	Value  *string  `json:"value"` // nil until it has finished
}
