package queue

import "fmt"

// wrap names the operation that failed, if it did.
func wrap(operation string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("queue: %s: %w", operation, err)
}

// problems collects errors, so that a user hears of them all at once.
type problems []error

func (p *problems) add(err error) {
	if err != nil {
		*p = append(*p, err)
	}
}

func (p *problems) addf(format string, args ...any) { p.add(fmt.Errorf(format, args...)) }
