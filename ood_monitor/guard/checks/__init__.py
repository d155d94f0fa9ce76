"""Rule-based checks of every state message. They apply whatever the model or the mode."""
