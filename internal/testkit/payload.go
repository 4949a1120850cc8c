package testkit

// Task is the usual payload of a test.
type Task struct{ N int }

// Kind implements [queue.Payload].
func (Task) Kind() string { return "task" }

// Chore is a payload of another kind.
type Chore struct{ Name string }

// Kind implements [queue.Payload].
func (Chore) Kind() string { return "chore" }
