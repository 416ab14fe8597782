"""The learners that fit one weight per input: logistic regression and the kernel SVM."""
