package suite

import (
	"testing"

	"github.com/queue/queue/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }
