"""What an operator tells the world about itself: metrics, Events, the condition and its health."""
